/* As much of CUDA as layergen uses, on the host: a launch is a loop over the grid.
 *
 * STAND_IN_FAULT names a thing that is to fail. STAND_IN_LAUNCH is set to the device and stream of the last launch. */
#pragma once
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utility>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads, blocks)

enum cudaError_t { cudaSuccess = 0, cudaErrorMemoryAllocation = 2, cudaErrorNoDevice = 100, cudaErrorLaunchOutOfResources = 701 };
enum cudaMemcpyKind { cudaMemcpyHostToDevice = 1, cudaMemcpyDeviceToHost = 2, cudaMemcpyDefault = 4 };
typedef struct CUstream_st *cudaStream_t;
struct cudaDeviceProp { char name[256]; int major, minor; };
struct dim3 {
    unsigned x;
    constexpr dim3(unsigned x = 1) : x(x) {}
};

static dim3 blockIdx, threadIdx;

namespace stand_in {
static cudaError_t last_error;
static int device, shuffles;
static double shuffled[32][64]; /* what each lane of the warp gave to each of its shuffles */
static int shuffles_of[32];

static inline cudaError_t fault(const char *name, cudaError_t error)
{
    const char *wanted = getenv("STAND_IN_FAULT");
    return wanted && !strcmp(wanted, name) ? last_error = error : cudaSuccess;
}

template <typename... P, size_t... I> static void call(void (*kernel)(P...), void **arguments, std::index_sequence<I...>)
{
    kernel(*(P *)arguments[I]...);
}
}

/* Threads run from the last to the first, so the lane that is read has already run. */
template <typename T> static T __shfl_down_sync(unsigned mask, T value, unsigned distance, int width)
{
    using namespace stand_in;
    const unsigned lane = threadIdx.x % 32, turn = shuffles++;
    assert(mask == 0xffffffff && turn < 64);
    shuffled[lane][turn] = value;
    return lane % width + distance < (unsigned)width ? (T)shuffled[lane + distance][turn] : value;
}

template <typename... P>
static cudaError_t cudaLaunchKernel(void (*kernel)(P...), dim3 grid, dim3 block, void **arguments, size_t, cudaStream_t stream)
{
    using namespace stand_in;
    if (fault("launch", cudaErrorLaunchOutOfResources))
        return last_error;
    assert(grid.x >= 1 && grid.x <= 0x7fffffff && block.x % 32 == 0 && block.x <= 1024);
    char place[64];
    snprintf(place, sizeof place, "%d %zu", device, (size_t)stream);
    setenv("STAND_IN_LAUNCH", place, 1);
    for (blockIdx.x = 0; blockIdx.x < grid.x; blockIdx.x++)
        for (threadIdx.x = block.x; threadIdx.x--;) {
            shuffles = 0;
            call(kernel, arguments, std::index_sequence_for<P...>());
            shuffles_of[threadIdx.x % 32] = shuffles;
            assert(shuffles == shuffles_of[31] && "every lane of a warp takes part in a shuffle");
        }
    return cudaSuccess;
}

static inline cudaError_t cudaGetLastError() { return std::exchange(stand_in::last_error, cudaSuccess); }
static inline const char *cudaGetErrorString(cudaError_t error)
{
    return error == cudaErrorMemoryAllocation ? "out of memory" : error == cudaErrorNoDevice ? "no device" : "too many resources";
}
static inline cudaError_t cudaGetDeviceCount(int *count) { return *count = 2, stand_in::fault("device", cudaErrorNoDevice); }
static inline cudaError_t cudaGetDeviceProperties(cudaDeviceProp *of, int) { return *of = {"Stand-in", 8, 6}, cudaSuccess; }
static inline cudaError_t cudaGetDevice(int *device) { return *device = stand_in::device, cudaSuccess; }
static inline cudaError_t cudaSetDevice(int device) { return stand_in::device = device, cudaSuccess; }
static inline cudaError_t cudaMalloc(void **pointer, size_t size)
{
    if (stand_in::fault("allocation", cudaErrorMemoryAllocation))
        return stand_in::last_error;
    return *pointer = memset(malloc(size), 0xff, size), cudaSuccess;
}
static inline cudaError_t cudaFree(void *pointer) { return free(pointer), cudaSuccess; }
static inline cudaError_t cudaMemcpy(void *to, const void *from, size_t size, cudaMemcpyKind)
{
    return memcpy(to, from, size), cudaSuccess;
}
static inline cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, cudaMemcpyKind kind, cudaStream_t)
{
    return cudaMemcpy(to, from, size, kind);
}
static inline cudaError_t cudaMemsetAsync(void *to, int byte, size_t size, cudaStream_t) { return memset(to, byte, size), cudaSuccess; }
static inline cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
