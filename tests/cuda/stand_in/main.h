/* Runs a layer's passes on what standard input holds, and writes their results to standard output. */
#include <cuda_runtime.h>
#include <stdint.h>

/* Poisoned, and `shift` bytes past a vector's boundary. It ends where the sanitizer's fence begins. */
struct Buffer {
    size_t bytes;
    char *block, *data;
    Buffer(size_t bytes, size_t shift) : bytes(bytes), block((char *)malloc(bytes + shift)), data(block + shift)
    {
        memset(data, 0xff, bytes);
    }
    ~Buffer() { free(block); }
    template <typename T> operator T *() { return (T *)data; }
    void read() { assert(fread(data, 1, bytes, stdin) == bytes); }
    void write() { fwrite(data, 1, bytes, stdout); }
};

using Forward = int(const float *, float *, int32_t *, void *);
using Backward = int(const float *, const int32_t *, float *, void *, cudaStream_t);

static void run(Forward *forward, Backward *gradient, Backward *backward, size_t cells, size_t outputs, size_t winners,
    size_t workspace_bytes)
{
    for (size_t shift = 0; shift <= 4; shift += 4) {
        Buffer x(4 * cells, shift), y(4 * outputs, shift), indices(4 * winners, shift), dx(4 * cells, shift);
        Buffer workspace(workspace_bytes, shift / 4);
        x.read();
        assert(forward(x, y, indices, workspace) == 0);
        y.write(), indices.write();
        y.read(), indices.read();
        assert(gradient(y, indices, dx, workspace, 0) == 0);
        dx.write();
        assert(backward(y, indices, dx, workspace, 0) == 0);
        if (winners) {
            ((int32_t *)indices)[winners - 1] = shift ? -2 : (int32_t)cells;
            assert(backward(y, indices, dx, workspace, 0) == 2 && gradient(y, indices, dx, workspace, 0) == 2);
        }
        dx.write();
    }
}
