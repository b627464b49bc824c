// Cooperative groups.

namespace cooperative_groups {

HS_FN unsigned __hs_rank() { return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x; }
HS_FN unsigned __hs_threads() { return blockDim.x * blockDim.y * blockDim.z; }

// What counts the threads of a tile or a coalesced group.
#ifdef HS_CUDA
typedef unsigned __hs_count;
#else
typedef unsigned long long __hs_count;
#endif

// The blocks' steps add up to the top bit, which therefore flips when the last has arrived.
inline __gm__ unsigned __hs_grid_arrivals;
struct grid_group {
    static bool is_valid() { return true; }
    static dim3 block_index() { return blockIdx; }
    static dim3 dim_blocks() { return gridDim; }
    static dim3 group_dim() { return gridDim; }
    static unsigned long long num_blocks() { return gridDim.x * gridDim.y * gridDim.z; }
    static unsigned long long block_rank() { return (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x; }
    static unsigned long long size() { return num_blocks() * __hs_threads(); }
    static unsigned long long num_threads() { return size(); }
    static unsigned long long thread_rank() { return block_rank() * __hs_threads() + __hs_rank(); }
    static void sync() {
        asc_syncthreads();
        if (__hs_rank() == 0) {
            asc_threadfence();
            unsigned step = block_rank() ? 1 : 0x80000001 - num_blocks();
            unsigned before = asc_atomic_add(&__hs_grid_arrivals, step);
            while (!((asc_ldcg(&__hs_grid_arrivals) ^ before) >> 31)) {}
            asc_threadfence();
        }
        asc_syncthreads();
    }
};
HS_FN HS_PURE_ONLY grid_group this_grid() { return {}; }

enum class group_type : unsigned { thread_block_type, tiled_group_type, coalesced_group_type, grid_group_type };

// Those lanes of the caller's warp, or if `lanes` is 0 the whole block or grid.
struct thread_group {
    unsigned lanes;
    group_type kind;
    thread_group(unsigned lanes, group_type kind = group_type::tiled_group_type) : lanes(lanes), kind(kind) {}
    thread_group(grid_group) : lanes(0), kind(group_type::grid_group_type) {}
    bool __is_grid() const { return kind == group_type::grid_group_type; }
    group_type get_type() const { return kind; }
    void sync() const { __is_grid() ? grid_group::sync() : lanes ? __hs_syncwarp(lanes) : asc_syncthreads(); }
    __hs_count size() const { return __is_grid() ? grid_group::size() : lanes ? __popc(lanes) : __hs_threads(); }
    __hs_count num_threads() const { return size(); }
    __hs_count thread_rank() const { return __is_grid() ? grid_group::thread_rank() : lanes ? __popc(lanes & lanemask_lt()) : __hs_rank(); }
};

struct thread_block {
    static void sync() { asc_syncthreads(); }
    static unsigned size() { return __hs_threads(); }
    static unsigned num_threads() { return size(); }
    static unsigned thread_rank() { return __hs_rank(); }
    static dim3 group_index() { return blockIdx; }
    static dim3 thread_index() { return threadIdx; }
    static dim3 dim_threads() { return blockDim; }
    static dim3 group_dim() { return blockDim; }
    static group_type get_type() { return group_type::thread_block_type; }
    operator thread_group() const { return {0, get_type()}; }
};
HS_FN thread_block this_thread_block() { return {}; }

// Clusters are rows of blocks along x.
HS_FN HS("special:clusterRank") unsigned __hs_cluster_rank() {}
HS_FN HS("special:clusterDim.x") unsigned __hs_cluster_size() {}
HS_FN HS("cluster_barrier") void __hs_cluster_sync() {}
HS_ANY HS("cluster_map") T* __hs_cluster_map(T* address, int rank) {}
struct cluster_group {
    static void sync() { __hs_cluster_sync(); }
    static unsigned block_rank() { return __hs_cluster_rank(); }
    static unsigned num_blocks() { return __hs_cluster_size(); }
    static dim3 block_index() { return dim3(block_rank(), 0, 0); }
    static dim3 dim_blocks() { return dim3(num_blocks()); }
    static dim3 dim_threads() { return dim3(num_blocks() * blockDim.x, blockDim.y, blockDim.z); }
    static unsigned num_threads() { return num_blocks() * __hs_threads(); }
    static unsigned size() { return num_threads(); }
    static unsigned thread_rank() { return block_rank() * __hs_threads() + __hs_rank(); }
    HS_ANY static T* map_shared_rank(T* address, int rank) { return __hs_cluster_map(address, rank); }
};
HS_FN cluster_group this_cluster() { return {}; }

// A tile shuffles a struct one word at a time.
template <class T, class Shuffle> T __hs_by_word(T value, Shuffle shuffle) {
    if constexpr (__is_class(T) && sizeof(T) % 4 == 0) {
        struct Words { unsigned each[sizeof(T) / 4]; } words = __hs_bitcast<Words>(value);
        for (unsigned& word : words.each) word = shuffle(word);
        return __hs_bitcast<T>(words);
    } else {
        return shuffle(value);
    }
}

template <unsigned N, class Parent = void> struct thread_block_tile {
    static_assert(N <= 32 && (N & (N - 1)) == 0, "a tile is supported for 1, 2, 4, 8, 16 or 32 threads");
    unsigned parent_size;
    static unsigned __first() { return laneid() & -N; }
    static unsigned __lanes() { return ~0u >> (32 - N) << __first(); }
    static unsigned __members() { return N == 32 ? ~0u : __lanes(); }  // a constant where it can be
    static void sync() { __hs_syncwarp(__members()); }
    static constexpr __hs_count size() { return N; }
    static constexpr __hs_count num_threads() { return N; }
    static __hs_count thread_rank() { return laneid() & (N - 1); }
    unsigned meta_group_size() const { return (parent_size + N - 1) / N; }
    unsigned meta_group_rank() const { return __hs_rank() % parent_size / N; }
    HS_ANY T shfl(T value, int rank) const { __hs_warp_sync(__members()); return __hs_by_word(value, [=](auto v) { return asc_shfl(v, rank, N); }); }
    HS_ANY T shfl_up(T value, unsigned delta) const { __hs_warp_sync(__members()); return __hs_by_word(value, [=](auto v) { return asc_shfl_up(v, delta, N); }); }
    HS_ANY T shfl_down(T value, unsigned delta) const { __hs_warp_sync(__members()); return __hs_by_word(value, [=](auto v) { return asc_shfl_down(v, delta, N); }); }
    HS_ANY T shfl_xor(T value, unsigned mask) const { __hs_warp_sync(__members()); return __hs_by_word(value, [=](auto v) { return asc_shfl_xor(v, mask, N); }); }
    unsigned ballot(int holds) const { return __hs_ballot_of(__lanes(), holds) >> __first(); }
    int any(int holds) const { return ballot(holds) != 0; }
    int all(int holds) const { return ballot(!holds) == 0; }
    operator thread_group() const { return {__members()}; }
    template <class Other> operator thread_block_tile<N, Other>() const { return {parent_size}; }
};
template <unsigned N, class Parent> thread_block_tile<N> tiled_partition(const Parent& parent) { return {unsigned(parent.size())}; }

// The lane of a set's member with this rank.
HS_FN int __hs_member(unsigned lanes, unsigned rank) {
    int lane = 0;
    for (int step = 16; step; step /= 2) {
        if (__popc(lanes & ((1u << (lane + step)) - 1)) <= rank) lane += step;
    }
    return lane;
}

struct coalesced_group {
    unsigned lanes, groups, group;
    unsigned __lanes() const { return lanes; }
    void sync() const { __hs_syncwarp(lanes); }
    static group_type get_type() { return group_type::coalesced_group_type; }
    __hs_count size() const { return __popc(lanes); }
    __hs_count num_threads() const { return size(); }
    __hs_count thread_rank() const { return __popc(lanes & lanemask_lt()); }
    __hs_count meta_group_size() const { return groups; }
    __hs_count meta_group_rank() const { return group; }
    HS_ANY T shfl(T value, unsigned rank) const {
        __hs_warp_sync(lanes);
        int lane = __hs_member(lanes, rank % unsigned(size()));
        return __hs_by_word(value, [=](auto v) { return asc_shfl(v, lane); });
    }
    HS_ANY T shfl_up(T value, unsigned delta) const { return shfl(value, thread_rank() - (delta <= thread_rank() ? delta : 0)); }
    HS_ANY T shfl_down(T value, unsigned delta) const { return shfl(value, thread_rank() + (thread_rank() + delta < size() ? delta : 0)); }
    unsigned ballot(int holds) const {
        unsigned votes = __hs_ballot_of(lanes, holds), packed = 0;
        for (; votes; votes &= votes - 1) packed |= 1u << __popc(lanes & ((votes & -votes) - 1));
        return packed;
    }
    int any(int holds) const { return __hs_ballot_of(lanes, holds) != 0; }
    int all(int holds) const { return __hs_ballot_of(lanes, !holds) == 0; }
    operator thread_group() const { return {lanes, group_type::coalesced_group_type}; }
};
HS_FN coalesced_group coalesced_threads() { return {asc_activemask(), 1, 0}; }
template <class Group> coalesced_group binary_partition(const Group& parent, bool side) {
    unsigned chosen = __hs_ballot_of(parent.__lanes(), side);
    bool has_two = chosen && chosen != parent.__lanes();
    return {side ? chosen : parent.__lanes() & ~chosen, 1u + has_two, has_two && side};
}
HS_FN thread_group tiled_partition(thread_group parent, unsigned n) {
    unsigned lanes = parent.lanes ? parent.lanes : ~0u, rank = __popc(lanes & lanemask_lt());
    unsigned first = __hs_member(lanes, rank - rank % n), last = __hs_member(lanes, rank - rank % n + n - 1);
    return {lanes & (~0u << first) & ((2u << last) - 1)};
}
HS_FN coalesced_group tiled_partition(const coalesced_group& parent, unsigned n) {
    unsigned size = parent.size(), rank = parent.thread_rank();
    if (size <= n) return parent;
    return {tiled_partition(thread_group(parent), n).lanes, (size + n - 1) / n, rank / n};
}

template <class Group> void sync(const Group& group) { group.sync(); }
template <class Group> auto thread_rank(const Group& group) { return group.thread_rank(); }
template <class Group> auto group_size(const Group& group) { return group.size(); }

// CUDA's collectives, built from shuffles as a port would build them.
#define HS_FUNCTOR(name, result) HS_ANY struct name { T operator()(T a, T b) const { return result; } };
HS_FUNCTOR(plus, a + b) HS_FUNCTOR(less, b < a ? b : a) HS_FUNCTOR(greater, a < b ? b : a)
HS_FUNCTOR(bit_and, a & b) HS_FUNCTOR(bit_or, a | b) HS_FUNCTOR(bit_xor, a ^ b)
#ifdef HS_CUDA
#define HS_COLLECTIVE
#else
#define HS_COLLECTIVE HS_WARNED("is CUDA's, and Ascend's groups lack it; use shuffles")
#endif
template <class Group, class T, class Op = plus<T>> HS_COLLECTIVE T inclusive_scan(const Group& group, T value, Op op = {}) {
    for (unsigned distance = 1; distance < group.size(); distance *= 2) {
        T below = group.shfl_up(value, distance);
        if (group.thread_rank() >= distance) value = op(below, value);
    }
    return value;
}
template <class Group, class T> HS_COLLECTIVE T exclusive_scan(const Group& group, T value) {
    T below = group.shfl_up(inclusive_scan(group, value), 1);
    return group.thread_rank() ? below : T();
}
template <class Group, class T, class Op> HS_COLLECTIVE T reduce(const Group& group, T value, Op op) {
    return group.shfl(inclusive_scan(group, value, op), group.size() - 1);
}

}  // namespace cooperative_groups
