// The host program's end of its line to histostory. process.py has the other end.
//
// A call sends its name, the user's line and some numbers. Until histostory answers, the program
// serves its requests to read, write and protect memory.
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/prctl.h>
#endif

namespace __hs {

enum Request : int64_t { ANSWER, READ, WRITE, PROTECT, DISCARD };
constexpr int BAD_POINTER = 113;  // the exit code if a request names memory that is not there

struct Call {
    char name[32];
    int64_t file, file_length, line, numbers[13];
};

inline int channel = -1;
inline pthread_mutex_t channel_lock = PTHREAD_MUTEX_INITIALIZER;
inline thread_local const char* file = "";
inline thread_local int line = 0;

inline void transfer(bool sends, void* data, size_t size) {
    for (char* next = (char*)data; size;) {
        ssize_t done = sends ? write(channel, next, size) : read(channel, next, size);
        if (done < 0 && errno == EINTR) continue;
        if (done <= 0) _exit(BAD_POINTER);
        next += done, size -= done;
    }
}

inline int64_t exchange(Call& call) {
    transfer(true, &call, sizeof call);
    for (;;) {
        int64_t request[4];
        transfer(false, request, sizeof request);
        void* address = (void*)request[1];
        if (request[0] == ANSWER) return request[1];
        if (request[0] == READ || request[0] == WRITE) transfer(request[0] == READ, address, request[2]);
        if (request[0] == PROTECT) mprotect(address, request[2], request[3]);
        if (request[0] == DISCARD) mmap(address, request[2], PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    }
}

// Tells histostory which address it was, and then dies of the signal after all.
inline void crashed(int number, siginfo_t* info, void*) {
    Call call = {"crashed", 0, 0, 0, {number, (int64_t)info->si_addr, info->si_code}};
    signal(number, SIG_DFL);
    fflush(stdout);
    exchange(call);
    raise(number);
}

inline int connect() {
    if (channel >= 0) return channel;
    channel = atoi(getenv("HISTOSTORY_CHANNEL"));
    fcntl(channel, F_SETFD, FD_CLOEXEC);
    setvbuf(stdout, nullptr, _IOLBF, 0);  // so that nothing is lost if the program is stopped
#ifdef __linux__
    prctl(PR_SET_PDEATHSIG, SIGKILL);
#endif
    static char room[1 << 16];  // a handler needs a stack of its own after a stack overflow
    stack_t stack = {};
    stack.ss_sp = room, stack.ss_size = sizeof room;
    sigaltstack(&stack, nullptr);
    struct sigaction action = {};
    action.sa_sigaction = crashed, action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigaction(SIGSEGV, &action, nullptr), sigaction(SIGBUS, &action, nullptr);
    return channel;
}
inline const int connected = connect();

template <class... Numbers> int64_t call(const char* name, Numbers... numbers) {
    Call message = {{}, (int64_t)file, (int64_t)strlen(file), line, {(int64_t)numbers...}};
    strncpy(message.name, name, sizeof message.name - 1);
    connect();
    fflush(stdout);
    pthread_mutex_lock(&channel_lock);
    int64_t answer = exchange(message);
    pthread_mutex_unlock(&channel_lock);
    return answer;
}

// Each call of the runtime in the user's code is rewritten to `at(__FILE__, __LINE__, f)(...)`.
template <class Function> Function& at(const char* in_file, int at_line, Function& function) {
    file = in_file, line = at_line;
    return function;
}

}  // namespace __hs
