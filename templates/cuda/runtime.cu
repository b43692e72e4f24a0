
/* What Python needs of CUDA's runtime. Each function returns a cudaError_t. */
#include <cuda_runtime.h>
#include <stdio.h>

extern "C" {

int layergen_cuda_error(char *text, size_t size)
{
    const cudaError_t error = cudaGetLastError();
    snprintf(text, size, "%s", cudaGetErrorString(error));
    return error;
}

int layergen_cuda_describe(int device, int *capability, char *name, size_t size)
{
    cudaDeviceProp properties;
    const cudaError_t error = cudaGetDeviceProperties(&properties, device);
    if (error == cudaSuccess) {
        *capability = 10 * properties.major + properties.minor;
        snprintf(name, size, "%s", properties.name);
    }
    return error;
}

int layergen_cuda_count(int *count) { return cudaGetDeviceCount(count); }
int layergen_cuda_get_device(int *device) { return cudaGetDevice(device); }
int layergen_cuda_set_device(int device) { return cudaSetDevice(device); }
int layergen_cuda_allocate(void **pointer, size_t size) { return cudaMalloc(pointer, size); }
int layergen_cuda_free(void *pointer) { return cudaFree(pointer); }
int layergen_cuda_copy(void *to, void *from, size_t size) { return cudaMemcpy(to, from, size, cudaMemcpyDefault); }
int layergen_cuda_wait(void) { return cudaStreamSynchronize(0); }

}
