// Each section defines `int run(int n)`. test_language.py runs it for n from 0 to 63, in one block
// and with the host's compiler, and the answers must be equal. D marks a device function.

// --- integer promotion and wrap-around
D int run(int n) {
    uint8_t a = 250 + n;
    int8_t b = n * 5;
    uint16_t c = 65535;
    c += n;
    short d = -n;
    d >>= 1;
    a <<= 1;
    return (a + b) * 7 + c + d + ~a + -b + (a > b) + sizeof(a + b);
}

// --- signed meets unsigned
D int run(int n) {
    unsigned u = n;
    int i = n - 30;
    long l = i;
    return (i < u) + 2 * (l < u) + 4 * (i / 2u > 100) + 8 * (-u > 0) + (i + u) % 7 + (i * 1ul >> 60);
}

// --- division truncates
D int run(int n) {
    int i = n - 32;
    return i / 5 * 1000 + i % 5 * 100 + 77 / (i | 1) + i / -3 + i % -4 + (i >> 2) + i / 4;
}

// --- assignment converts
D int run(int n) {
    int i = n * -0.7f;
    i *= 1.5f;
    i += 0.9f;
    bool b = n & 2;
    bool c = n * 0.01f;
    b += 1;
    char k = 'a';
    k += n * 3;
    unsigned u = 7;
    u /= 0.3f;
    float f = n;
    f /= 4;
    f++;
    return i + b + c + k + int(u) + f * 8;
}

// --- 64 bits
D int run(int n) {
    uint64_t h = n * 0x9E3779B97F4A7C15ULL;
    h ^= h >> 29;
    h *= 0xBF58476D1CE4E5B9ULL;
    int64_t s = h;
    return h % 1000003 + (s >> 50) + s / 1000000007 % 100 + (1L << n >> 40) + int(float(h) / 1e17f);
}

// --- order of side effects
D int next(int& counter) { return ++counter; }
D int run(int n) {
    int c = 0, a[4] = {}, i = 0;
    a[i++] = n;
    a[i++] += 3;
    int sum = (next(c), next(c)) + 100 * (n > 9 && next(c) > 0);
    sum += n > 20 || next(c) > 9;
    sum += n & 1 ? next(c) : c--;
    int x, y;
    x = y = n + 1;
    (x += 2) *= 3;
    ++++y;
    int list[] = {next(c), next(c) * 10};
    return sum + c * 1000 + a[0] + a[1] + i + x + y + list[0] + list[1];
}

// --- a conditional is an object
D int run(int n) {
    int a = 1, b = 2;
    (n & 1 ? a : b) = n;
    (n & 2 ? a : b)++;
    int& r = n & 4 ? a : b;
    r *= 5;
    const int& t = n & 8 ? a : 7;
    a += 100;
    return a * 100 + b + t + (n > 40 ? 1.5f : 2) * 2;
}

// --- loops of every kind
D int run(int n) {
    int sum = 0, i = 0;
    do {
        if (++i % 3 == 0) continue;
        sum += i;
    } while (i < n % 11);
    for (;;) {
        if (i++ > 14) break;
    }
    for (; i < 20;) i += 2;
    for (int j = 0;; j++) {
        if (j > n % 5) break;
        sum++;
    }
    for (int a = 0, b = n; a < b; a++, b -= 3) sum += a ^ b;
    for (; i > 0; i -= 7) sum += i;
    while (int left = n--) {
        if (left % 9 == 0) return sum + left;
    }
    for (unsigned k = 4; k-- > 0;) sum += k;
    return sum;
}

// --- break and continue in nested loops
D int run(int n) {
    int sum = 0;
    for (int i = 0; i < 6; i++) {
        for (int j = 0; j < 6; j++) {
            if ((i + j + n) % 4 == 0) continue;
            if (i * j > n) break;
            if (sum > 150) return -sum;
            sum += i + j;
        }
        if (i == n % 7) break;
    }
    return sum;
}

// --- switch
enum class Kind : uint8_t { A, B = 4, C };
D int run(int n) {
    int sum = 0;
    for (int i = 0; i < 3; i++) {
        switch ((n + i) % 8) {
            case 0: sum += 1;
            case 1: sum += 10; break;
            default: sum += 100;
            case 2:
            case 3: { int t = n; sum += t; if (t > 30) break; sum *= 2; }
            [[fallthrough]];
            case 4: sum -= 3; continue;
            case 5: switch (n & 16) { case 16: return sum; } break;
        }
        sum += 1000;
    }
    switch (Kind k = Kind(n % 6)) {
        case Kind::B: sum++; break;
        case Kind::C: sum += int(k); break;
        default:;
    }
    switch (char(n)) { case '!': sum = 0; }
    switch (n) {}
    return sum;
}

// --- if with a declaration
D int run(int n) {
    int sum = 0;
    if (int r = n % 3) sum += r; else sum -= 5 + r;
    if (int r = n % 4; r > 1) sum += 10 * r; else if (r) sum += 7;
    if (sum += 2; sum & 1) sum *= 2;
    if (n > 5) ; else sum++;
    if (int a = n; int b = a % 2) sum += a + b;
    if (n > 3) sum += 1; else sum += 2;
    return sum;
}

// --- macros
#define SQUARE(x) ((x) * (x))
#define SWAP(a, b) do { auto t = a; a = b; b = t; } while (0)
#define EACH(i, n) for (int i = 0; i < (n); i++)
#define FOREVER for (;;)
#define GLUE(a, b) a##b
#define SUM(...) sum_of(__VA_ARGS__)
#define WHEN(c, a, b) if (c) a; else b
#define FROM(i) for (; i < 9; i++)
#define WITH(start, test) if (start; test)
D int sum_of(int a, int b = 5, int c = 6) { return a + b + c; }
D int run(int n) {
    int a = n, GLUE(b, 2) = 3;
    SWAP(a, b2);
    EACH(i, 4) a += SQUARE(i + n);
    FOREVER { if (++b2 % 4 == 0) break; }
    WHEN(n & 1, a += 3, a -= 4);
    int k = n;
    FROM(k) a++;
    WITH(k += 3, k & 2) a *= 2;
    bool flag;
    WITH(flag = n & 4, flag) a++;
    WHEN(flag, flag = n & 8, flag = true);
    return a + flag + b2 + SUM(1) + SUM(1, n) + SUM(n, n, n);
}

// --- function templates and overloads
template <class T> D T twice(T x) { return x + x; }
template <> D float twice<float>(float x) { return x * 3; }
D int which(int) { return 1; }
D int which(unsigned) { return 2; }
D int which(float) { return 3; }
D int which(const int*) { return 4; }
D int which(int*) { return 5; }
template <int N> D int power(int x) {
    if constexpr (N == 0) return 1;
    else return x * power<N - 1>(x);
}
template <class T, int N> D int length(T (&)[N]) { return N; }
template <bool B, class T = short> D auto pick(int x) { if constexpr (B) return T(x); else return x * 0.5f; }
D int run(int n) {
    const int c = 1;
    int a[7];
    return twice(n) + twice(1.5f) + twice<char>(n + 60) + which(n) + which(n + 1u) * 10 + which(&c) * 100
        + which(&n) * 1000 + which('a') + power<3>(n) + length(a) + pick<true>(n * 2000) + pick<false>(n);
}

// --- variadic templates
D int total() { return 0; }
template <class T, class... R> D int total(T first, R... rest) { return first + 2 * total(rest...); }
template <class... T> D int folded(T... x) { return (x + ... + 1) + (... * x) + sizeof...(T) + (... && x); }
template <int... N> D int listed(int i) { int table[] = {N * 2 ...}; return table[i % sizeof...(N)]; }
template <class... T> D void bump(T&... x) { (++x, ...); }
D int run(int n) {
    int a = n, b = 3;
    bump(a, b);
    return total(n, 2.5f, 'a') + folded(n, 2, 3) + listed<3, 5, 8>(n) + a * b;
}

// --- constexpr
constexpr int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
D constexpr int up(int a, int b) { return (a + b - 1) / b * b; }
template <int N> struct Log { static constexpr int value = 1 + Log<N / 2>::value; };
template <> struct Log<1> { enum { value = 0 }; };
template <class T> constexpr T half_of = T(1) / 2;
struct Shape { int rows, columns; D constexpr int size() const { return rows * columns; } };
constexpr Shape shape{3, 5};
static const float scale = 1.0f / 8;
D int run(int n) {
    constexpr int f = fibonacci(12);
    static_assert(f == 144);
    int a[up(5, 4)];
    constexpr Shape local{2, shape.columns};
    return f + up(n, 8) + Log<64>::value + half_of<float> * n + sizeof a + shape.size() + shape.rows + n * scale + local.size();
}

// --- constant tables
constexpr int primes[] = {2, 3, 5, 7, 11, 13};
const uint8_t grid[2][3] = {{1, 2}, {4, 5, 6}};
struct Entry { short key; float value; };
static const Entry entries[3] = {{1, 0.5f}, {2, 1.5f}};
struct Squares { int at[8]; D constexpr Squares() : at() { for (int i = 0; i < 8; i++) at[i] = i * i; } };
constexpr Squares squares;
struct Holder { static constexpr int steps[3] = {9, 8, 7}; };
D int run(int n) {
    static const int local[] = {10, 20, 30};
    const float weights[4] = {0.25f, 0.5f};
    const char* text = "hello";
    const char word[] = "abc";
    return primes[n % 6] + grid[n & 1][n % 3] + entries[n % 3].key * entries[n % 2].value + local[n % 3]
        + weights[n % 4] * 100 + text[n % 6] + word[n & 3] + squares.at[n % 8] + Holder::steps[n % 3] + "xyz"[n % 3];
}

// --- local arrays
D int run(int n) {
    int a[8], b[3][4] = {1, 2, 3, 4, 5}, c[5] = {n, 2};
    for (int i = 0; i < 8; i++) a[i] = (n * 37 + i * 11) % 17;
    for (int i = 1; i < 8; i++) {
        int key = a[i], j = i - 1;
        while (j >= 0 && a[j] > key) { a[j + 1] = a[j]; j--; }
        a[j + 1] = key;
    }
    b[n % 3][n % 4] += 50;
    int sum = 0;
    for (auto& row : b) for (int v : row) sum = sum * 3 + v;
    for (int& v : c) v += 1;
    for (int v : {1, n, 3}) sum += v;
    return a[n % 8] + a[0] * 100 + sum + c[n % 5] + 2[a];
}

// --- pointer arithmetic
D int sum(const int* first, const int* last) { int s = 0; while (first != last) s += *first++; return s; }
D void fill(int a[], int count, int (*rows)[2]) { for (int i = 0; i < count; i++) *a++ = i * i; rows[1][1] = 9; }
D int run(int n) {
    int a[10], m[2][2] = {};
    fill(a, 10, m);
    int* p = a + n % 5 + 1;
    int* q = &a[9];
    int r = p[-1] + *(q - 2) + (q - p) * 100 + (p < q) + (p == a + 1);
    p += 2;
    *--p += 5;
    int** pp = &p;
    **pp += 1;
    ++*pp;
    int* flat = &m[0][0];
    return r + *p + sum(a, q) + flat[3] + (p - q);
}

// --- pointers that change array
D int run(int n) {
    int a[4] = {1, 2, 3, 4}, b[4] = {}, x = 5;
    int *from = a, *to = b;
    for (int round = 0; round < n % 5; round++) {
        for (int i = 0; i < 4; i++) to[i] = from[i] + from[(i + 1) % 4];
        int* t = from; from = to; to = t;
    }
    int* maybe = n & 1 ? &x : nullptr;
    if (maybe) *maybe = n;
    int* all[] = {a, b, &x};
    return from[n % 4] + x + !maybe + *all[n % 3] + (maybe == NULL) + (maybe != 0);
}

// --- casts between pointers
D int run(int n) {
    alignas(8) uint32_t words[4] = {0x04030201u * n, 0x3F800000u + n, 7, 8};
    uint8_t* bytes = reinterpret_cast<uint8_t*>(words);
    bytes[2] = 200;
    void* opaque = words;
    float f;
    memcpy(&f, &words[1], sizeof f);
    uint64_t wide = *static_cast<uint64_t*>(opaque);
    uintptr_t address = reinterpret_cast<uintptr_t>(words) + 8;
    float g = n;
    return bytes[n % 8] + (f > 1.0f) + wide % 1001 + *reinterpret_cast<uint32_t*>(address) + address % 8
        + ((short*)words)[1] + reinterpret_cast<int&>(g) / 65536 + *(int*)&g % 1000;
}

// --- references
D void swap(int& a, int& b) { int t = a; a = b; b = t; }
D int& larger(int& a, int& b) { return a > b ? a : b; }
D int read(const int& x) { return x; }
D int read_long(const long& x) { return x + 1; }
D int take(int&& x) { return ++x; }
D void advance(int*& p) { p++; }
D int run(int n) {
    int a = n, b = 30, c[2] = {4, 5};
    swap(a, b);
    larger(a, b) += 100;
    int* p = c;
    advance(p);
    auto&& temporary = n * 2;
    temporary++;
    int (&whole)[2] = c;
    const int& alias = a;
    a++;
    return a * 1000 + b + read(n + 1) + read_long(n) + take(n * 3) + *p + temporary + whole[0] + alias;
}

// --- structs by value
struct Point { int x; float y; };
struct Box { Point low, high; char tag[3]; };
D Point moved(Point p, int by) { p.x += by; p.y *= 2; return p; }
D Box make(int n) { if (n & 1) return {{n, 1}, {2, 3}, "ab"}; Box b{}; b.high.x = -n; return b; }
D int run(int n) {
    Point p{n, 0.5f}, q = moved(p, 3);
    Box b = make(n), c;
    c = b;
    c.low = n > 20 ? p : q;
    Point list[3] = {p, {7, 8}};
    list[n % 3] = moved(list[(n + 1) % 3], 1);
    Point* r = &c.high;
    r->x++;
    p = {p.x + 1, float(p.x)};
    auto [x, y] = q;
    auto& [low, high, tag] = b;
    high.x += 2;
    return p.x + p.y + x + y + c.low.x + c.high.x + b.high.x + c.tag[1] + list[0].x + list[2].y + make(3).low.x + sizeof(Box);
}

// --- a result may be its own argument
struct Pair { int a, b; };
D Pair swapped(const Pair& p) { return {p.b, p.a}; }
D Pair chained(const Pair& p) { Pair r; r.a = p.b + 1; r.b = p.a; return r; }
D int run(int n) {
    Pair p{n, 100};
    p = swapped(p);
    p = chained(p);
    p = Pair{p.b, p.a * 2};
    p = {p.b, p.a};
    return p.a * 1000 + p.b;
}

// --- classes
class Counter {
    int count = 3, step;
    int history[2] = {count, 1};
public:
    static constexpr int limit = 50;
    D Counter() : Counter(1) {}
    D explicit Counter(int step, int start = 0) : step(step) { count += start; }
    D Counter& tick() { count += step; history[count & 1] = count; return *this; }
    D int get() const { return count + history[0] + this->history[1]; }
    D int get() { return 1000 + static_cast<const Counter*>(this)->get(); }
    D static int clamp(int x) { return x > limit ? limit : x; }
    D int later(int by);
    D friend int peek(const Counter& c) { return c.step; }
};
D int Counter::later(int by) { return count + by; }
D int run(int n) {
    Counter a, b(n), c{2, n}, many[2];
    const Counter d = Counter(4);
    a.tick().tick();
    b.tick();
    many[n & 1].tick();
    return a.get() + b.get() + c.later(2) + d.get() + Counter::clamp(n) + a.clamp(7) + a.limit + peek(b) + many[0].get() + Counter(n).tick().get();
}

// --- operators
struct Complex {
    float re, im;
    D Complex(float re = 0, float im = 0) : re(re), im(im) {}
    D Complex operator*(const Complex& o) const { return {re * o.re - im * o.im, re * o.im + im * o.re}; }
    D Complex operator-() const { return Complex(-re, -im); }
    D Complex& operator+=(Complex o) { re += o.re; im += o.im; return *this; }
    D Complex& operator++() { re += 1; return *this; }
    D Complex operator++(int) { Complex old = *this; im += 1; return old; }
    D float& operator[](int i) { return i ? im : re; }
    D float operator()(float a, float b) const { return a * re + b * im; }
    D explicit operator bool() const { return re != 0; }
    D explicit operator int() const { return re + im; }
};
D Complex operator+(Complex a, const Complex& b) { return a += b; }
D bool operator<(const Complex& a, const Complex& b) { return a.re < b.re; }
struct Handle { Complex* target; D Complex* operator->() const { return target; } D Complex& operator*() const { return *target; } };
D int run(int n) {
    Complex z(n % 4, 1), c = 2;
    z = z * z + c + 1.0f;
    z += -c;
    ++z;
    Complex old = z++;
    z[n & 1] += 3;
    Handle h{&z};
    h->im *= 2;
    (*h).re -= 1;
    return z(1, 100) + int(old) + (z < c) + (z ? 5 : 6) + !Complex() + z.operator[](0);
}

// --- class templates
template <class T, int N> struct Vector {
    T at[N];
    D T& operator[](int i) { return at[i]; }
    D const T& operator[](int i) const { return at[i]; }
    D T* begin() { return at; }
    D T* end() { return at + N; }
    template <class U> D Vector<U, N> as() const { Vector<U, N> r; for (int i = 0; i < N; i++) r[i] = at[i]; return r; }
    static constexpr int size = N;
};
template <class T> struct Traits { using Sum = int; D static Sum zero() { return 0; } };
template <> struct Traits<float> { using Sum = float; D static Sum zero() { return 0.5f; } };
template <class T> struct Traits<T*> { D static int zero() { return 7; } };
template <class T, int N> D auto total(Vector<T, N> v) { typename Traits<T>::Sum s = Traits<T>::zero(); for (T x : v) s += x; return s; }
template <class T> struct Stack { T items[4]; int top = 0; D void push(T x) { items[top++] = x; } D T pop() { return items[--top]; } };
template <class T> struct Wrapper { T value; D Wrapper(T value) : value(value) {} };
D int run(int n) {
    Vector<float, 3> v{{n * 0.5f, 1.25f, 2}};
    Stack<short> s;
    for (int i = 0; i <= n % 4; i++) s.push(i * n);
    Wrapper w(n);
    return total(v) * 4 + total(v.template as<char>()) + v.size + Traits<int*>::zero() + s.pop() + s.top + w.value;
}

// --- copy constructors and assignment
struct Tracked {
    int value, copies;
    D Tracked(int value) : value(value), copies(0) {}
    D Tracked(const Tracked& o) : value(o.value), copies(o.copies + 1) {}
    D Tracked& operator=(const Tracked& o) { value = o.value; copies = 100; return *this; }
    D ~Tracked() {}
};
D int by_value(Tracked t) { return t.copies; }
D Tracked fresh(int n) { return Tracked(n); }
D int run(int n) {
    Tracked a(n), b = a, c = fresh(n), d(1);
    d = b;
    return b.copies + 10 * by_value(b) + 1000 * c.copies + d.copies + d.value + by_value(n);
}

// --- default member values
struct Inner { int a = 1, b = a + 1; };
struct Outer { Inner inner; int c = 7; Inner list[2]; float f; };
struct View { int& target; const int scale; D void add(int x) const { target += x * scale; } };
D int run(int n) {
    Outer a{}, b{{n}}, c{{}, n, {{3, 4}}}, d = Outer();
    Outer e{.c = n, .f = 2};
    int sum = 0;
    View{sum, 3}.add(n);
    return a.inner.b + b.inner.b * 10 + c.list[0].b + c.list[1].b + c.c + d.f + e.c + e.f + e.list[1].a + sum + int() + int{n};
}

// --- unions
union Bits { float f; uint32_t u; uint8_t bytes[4]; struct { uint16_t low, high; }; };
struct Tagged { int tag; union { int whole; float real; }; };
D int run(int n) {
    Bits b;
    b.f = n * 1.5f;
    Bits c{2.0f}, d = {.u = 5};
    b.bytes[n % 2] = n;
    Tagged t{n & 1, {n}};
    if (t.tag) t.real = 0.5f;
    union { int i; unsigned u; } local = {-n};
    union { short s; uint8_t first; };
    s = 258 * n;
    return b.u % 10007 + b.high + c.u / 65536 + d.low + t.whole % 999 + (local.u >> 28) + first;
}

// --- enums
enum Flag { ONE = 1, TWO = 2, BOTH = ONE | TWO, MINUS = -4 };
enum class Wide : uint64_t { BIG = 1ULL << 40 };
D Flag operator|(Flag a, int b) { return Flag(int(a) | b); }
D int run(int n) {
    Flag f = n & 1 ? ONE : TWO;
    enum { LOCAL = 9 };
    Wide w = Wide::BIG;
    return (f | 2) + (f == TWO) + BOTH * MINUS + LOCAL + (uint64_t(w) >> 38) + sizeof(Wide) + f * 1.5f;
}

// --- lambdas
template <class F> D int twice(F f, int x) { return f(f(x)); }
template <class F> D void each(int count, F&& f) { for (int i = 0; i < count; i++) f(i); }
D auto adder(int by) { return [by](int x) { return x + by; }; }
struct Owner { int base = 5; D int use(int n) { auto f = [this, n] { return base++ + n; }; return f() + [*this] { return base; }(); } };
D int run(int n) {
    int a = n, sum = 0, table[3] = {1, 2, 3};
    constexpr int K = 4;
    auto copied = [=](int x) { return a + x + table[x % 3] + K; };
    auto shared = [&](int x) { sum += a * x; };
    auto counter = [c = n * 2]() mutable { return ++c; };
    auto generic = [](auto x, auto y) { return x * y; };
    auto nested = [&a](int x) { return [&, x](int y) -> float { return a + x * y; }; };
    a += 100;
    table[0] = 50;
    each(n % 4, shared);
    counter();
    return copied(3) + sum + counter() + generic(n, 2) + generic(0.5f, n) + twice(adder(n), 1) + nested(2)(3) + Owner().use(n) + [] { return 1; }();
}

// --- functions as template arguments
D int triple(int x) { return 3 * x; }
template <int (*F)(int)> D int apply(int x) { return F(x) + 1; }
template <auto F> D int apply_any(int x) { return F(x); }
struct Maximum { template <class T> D T operator()(T a, T b) const { return a > b ? a : b; } };
template <class Op> D int combine(int a, int b, Op op = Op()) { return op(a, b); }
template <template <class> class Holder> D int hold(int x) { return Holder<int>{x}.value; }
template <class T> struct Plain { T value; };
D int run(int n) { return apply<triple>(n) + apply_any<&triple>(n) + combine<Maximum>(n, 20) + hold<Plain>(n); }

// --- namespaces and aliases
namespace outer { constexpr int k = 1; namespace inner { constexpr int k = 2; D int get() { return k + outer::k; } } }
namespace { using Index = unsigned short; typedef int Row[2]; }
namespace shortcut = outer::inner;
D int later(int);
D int run(int n) {
    using namespace shortcut;
    using Real = float;
    typedef long Long;
    struct Local { int a; D int get() const { return a * 2; } };
    Row row = {n, 1};
    int shadow = 1;
    { int shadow = n; shadow++; row[1] = shadow; }
    decltype(n + 1L) wide = Long(n) << 33;
    return get() + Index(-n) + Real(n) / 2 + row[1] + shadow + later(n) + Local{n}.get() + (wide >> 32) + alignof(Long);
}
D int later(int x) { return x + 1; }

// --- volatile and const
D int run(int n) {
    volatile int v = n;
    v = v + 1;
    int plain[2] = {1, 2};
    volatile int* p = plain;
    p[n & 1] = p[0] + v;
    const int c = n * 2;
    const int* const q = &c;
    int x = 3;
    const int* r = &x;
    *const_cast<int*>(r) += n;
    (void)x;
    return v + plain[0] + plain[1] + *q + x;
}

// --- unroll pragmas
template <int N> D int unrolled(int n) {
    int sum = 0;
#pragma unroll
    for (int i = 0; i < N; i++) sum += i * n;
#pragma unroll 4
    for (int i = 0; i < n; i++) sum ^= i;
#pragma unroll 1
    for (int i = 0; i < 3; i++) sum += i;
#pragma unroll N
    for (int i = n; i > 0; i -= 3) { if (i == 7) break; sum += i; }
#pragma unroll(2)
    while (n > 0) n -= 5;
    return sum + n;
}
D int run(int n) { return unrolled<3>(n); }

// --- floats
D int run(int n) {
    float x = n * 0.1f - 3, nan = (x - x) / (x - x), big = 16777217 + n;
    int tests = (nan == nan) + 2 * (nan != nan) + 4 * (nan < x) + 8 * !(nan >= x) + 16 * bool(nan) + 32 * !x;
    return tests + int(x) * 100 + int(floorf(x)) * 1000 + int(big) % 8 + fabsf(x) * 10 + fmaxf(nan, x) + sqrtf(n) + fmodf(x, 2) * 50 + unsigned(n * 1.5f);
}

// --- double literals
D int run(int n) {
    float x = n * 0.1;
    x *= 1.1;
    x += 1 / 3.0;
    constexpr double tiny = 1e-3;
    return (x > 0.3) + x * 1e6 + n * tiny * 1000 + (0.1f * n == 0.1 * n);
}

// --- early returns from helpers
D int find(const int* a, int count, int key) {
    for (int i = 0; i < count; i++) if (a[i] == key) return i;
    return -1;
}
D void clamp(int* x) { if (*x < 10) return; if (*x > 40) { *x = 40; return; } *x += 1; }
D void forward(int* x) { return clamp(x); }
D bool odd(int x) { if (x & 1) return true; else return false; }
D int run(int n) {
    int a[] = {3, 9, 27, 9}, m = n;
    forward(&m);
    while (odd(m) || find(a, 4, m - 1) >= 0) m++;
    return find(a, 4, n) + m * 10;
}

// --- type traits
template <class T> D std::enable_if_t<std::is_integral_v<T>, int> kind(T) { return 1; }
template <class T> D std::enable_if_t<std::is_floating_point<T>::value, int> kind(T) { return 2; }
D int tagged(std::true_type) { return 10; }
D int tagged(std::false_type) { return 20; }
D int run(int n) {
    using Wide = std::conditional_t<(sizeof(int) > 2), long, short>;
    int low = 9, high = std::move(n);
    if (high < low) std::swap(low, high);
    n = std::clamp(std::forward<int>(high - low), 2, 40);
    return kind(n) + kind(1.0f) + tagged(std::is_same<Wide, long>()) + std::numeric_limits<int8_t>::max() + std::numeric_limits<short>::min()
        + (n < std::numeric_limits<float>::infinity()) + std::min(n, 9) + std::max<int>(n, 20) + std::abs(n - 30) + std::integral_constant<int, 4>{};
}

// --- literals
D int run(int n) {
    return 0b101 + 017 + 0x1F + 1'000 + '\n' + '\x7f' + true + sizeof(1L) + sizeof("ab") + (4000000000 > n) + (0xFFFFFFFF + n < 10) + 0x1p3f + (not n and 1 or n xor 3);
}

// --- members of members
struct Node { int value; Node* next; };
struct Matrix { float cell[2][2]; struct Size { int rows, columns; } size; };
D Matrix operator*(const Matrix& a, const Matrix& b) {
    Matrix c{{}, a.size};
    for (int i = 0; i < 2; i++) for (int j = 0; j < 2; j++) for (int k = 0; k < 2; k++) c.cell[i][j] += a.cell[i][k] * b.cell[k][j];
    return c;
}
D int run(int n) {
    Node c{3, nullptr}, b{n, &c}, a{1, n & 1 ? &b : &c};
    int sum = 0;
    for (Node* p = &a; p; p = p->next) sum = sum * 10 + p->value;
    Matrix m{{{1, 1}, {1, 0}}, {2, 2}}, r = m;
    for (int i = 0; i < n % 9; i++) r = r * m;
    return sum + r.cell[n & 1][0] + (r * m).cell[0][n & 1] + r.size.rows + offsetof(Matrix, size);
}

// --- iterators
struct Range {
    int first, last, step;
    struct Iterator {
        int at, step;
        D int operator*() const { return at; }
        D Iterator& operator++() { at += step; return *this; }
        D bool operator!=(const Iterator& end) const { return at < end.at; }
    };
    D Iterator begin() const { return {first, step}; }
    D Iterator end() const { return {last, step}; }
};
D int run(int n) {
    int sum = 0;
    for (int i : Range{n % 3, n, 4}) sum += i;
    struct Pair { int a, b; } pairs[] = {{1, 2}, {3, n}};
    for (auto [a, b] : pairs) sum += a * b;
    for (const auto& p : pairs) sum += p.b;
    return sum;
}

// --- base classes
struct Empty {};
struct Named : Empty { short id = 4; D int twice() const { return 2 * id; } };
struct Sized { char tag; long size; D Sized(int n) : tag('a'), size(n * 3L) {} };
template <class Self> struct Mixin { D int asked() { return static_cast<Self*>(this)->answer() + 1; } };
struct Both : Named, Sized, Mixin<Both> { using Sized::Sized; char last = 7; D int answer() { return last + size; } };
D long size_of(const Sized* s) { return s ? s->size : -1; }
D int run(int n) {
    Both both(n), *none = nullptr;
    Named sliced = both;
    static_cast<Both&>(static_cast<Sized&>(both)).id += n;
    return both.twice() + sliced.twice() + size_of(&both) + size_of(none) + both.asked() + sizeof(Both);
}

// --- destructors
struct Log { unsigned& to; int mark; D Log(unsigned& to, int mark) : to(to), mark(mark) {} D ~Log() { to = to * 7 + mark; } };
struct Two { Log a, b; D ~Two() { a.to += 100; } };
D int leave(unsigned& log, int n) {
    Log outer(log, 1);
    for (int i = 0; i < 4; i++) {
        Log inner(log, 2 + i);
        if (n % 5 == i) continue;
        if (n % 7 == i) break;
        if (n % 3 == i) return log;
        switch (n & 3) { case 1: { Log deep(log, 6); if (i) continue; } case 2: log++; }
    }
    return n & 8 && Log(log, 5).mark;
}
D int run(int n) {
    unsigned log = 0;
    int result = leave(log, n);
    { Two two{{log, 3}, {log, 4}}; Log row[2] = {{log, 1}, {log, 2}}; }
    return result * 31 + log;
}

// --- bit fields
struct Small { int a : 3; unsigned b : 5; bool c : 1; int : 0; short d : 9; };
struct Odd { char tag; int wide : 24; };
struct __attribute__((packed)) Tight { unsigned long a : 20; long b : 20; char end; };
D int run(int n) {
    Small s;
    s.a = n; s.b = n * 3; s.c = n & 4; s.d = -n * 9;
    s.b += 30; s.a--;
    Odd odd{'x', -n * 100000};
    Tight tight{unsigned(n) * 77777u, -n * 9999, 5};
    tight.b -= odd.wide;
    return s.a + s.b * 10 + s.c + s.d + odd.wide + odd.tag + tight.a + tight.b + tight.end + sizeof(Tight);
}

// --- packed structs
struct __attribute__((packed)) Packet { char kind; int value; short rest[2]; };
D int run(int n) {
    Packet packets[2] = {{1, n, {2, 3}}, {4, -n, {5, 6}}};
    packets[n & 1].value += 1000;
    return packets[n >> 1 & 1].value + packets[1].rest[n & 1] + sizeof(packets);
}

// --- function pointers
D int add(int a, int b) { return a + b; }
D int times(int a, int b) { return a * b; }
typedef int (*Binary)(int, int);
constexpr Binary TABLE[] = {add, times};
struct Counter { int count; D int plus(int n) const { return count + n; } };
D int fold(Binary f, int n) { return f(f(n, 3), 2); }
D int run(int n) {
    Binary lambda = [](int a, int b) { return a - b; };
    auto method = &Counter::plus;
    int Counter::*field = &Counter::count;
    Counter counter{5};
    return fold(times, n) + fold(lambda, n) + TABLE[n & 1](n, 7) + (counter.*method)(n) + counter.*field;
}

// --- stores through a conditional
D int run(int n) {
    bool c = n & 1;
    float f = 1, g = 2;
    (c ? reinterpret_cast<int&>(f) : reinterpret_cast<int&>(g)) = 0;
    volatile int v = 1;
    int p = 1, q = 1, i = 0;
    (c ? v : q) = 7;
    (n & 2 ? (i++, p) : q) += 8;
    return f + 10 * g + 100 * v + 1000 * p + 10000 * q + i;
}

// --- initialisers of every kind
#define ZERO Plain()
#define FIELD(type, name) type name;
template <int N> using Count = int;
struct Plain { int a, b; };
struct Made { FIELD(Count<4>, a) int (*row)[3]; };
union Chosen { float f; int i = 5; };
struct Vec2 { union { int x; int r; }; float y; D Vec2(int a, const float& b) : x(a), y(b) {} };
D int run(int n) {
    Plain zero = ZERO;
    Made made{};
    Chosen chosen{};
    Vec2 corners[2] = {{n, 2}, {3, 4.0}};
    return zero.b + made.a + !made.row + chosen.i + corners[0].r + corners[0].y + corners[1].y;
}

// --- a narrow counter wraps
D int run(int n) {
    int passes = 0;
    for (int8_t i = 100 + n % 20; i > 0; i += 9) passes++;
    for (short i = 32760 - n; i >= 0; i++) passes++;
    return passes;
}

// --- switches with more in them
D int run(int n) {
    int sum = 0;
    switch (int k = n * 2; k % 6) { case 0: sum = k; }
    switch (n & 3) { case 0: if (n & 4) { case 1: sum += 5; } break; case 2: sum += 9; }
    switch (n % 9) { case 1 ... 4: sum += 100; }
    return sum;
}

// --- recursion on constants
constexpr D int factorial(int n) { return n < 2 ? 1 : n * factorial(n - 1); }
D int fibonacci(int n) { return n < 2 || n > 99 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
struct Table { int each[4]; D Table() { for (int i = 0; i < 4; i++) each[i] = factorial(i + 2); } };
const Table TABLE;
D int run(int n) { return n + factorial(5) + fibonacci(25) + TABLE.each[n & 3]; }
