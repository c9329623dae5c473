/* What HIP, MIOpen and hiprtc must return for MIGraphX to take this machine for an MI300X. No kernel is run.
 * stand_ins.py adds every other function that MIGraphX asks for. "Device" memory is host memory that is on a list. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(counter, change) (__atomic_add_fetch(&counter, change, __ATOMIC_RELAXED), 0)
enum { FAILED = 1, MAX_BLOCKS = 1 << 16, HOST_MEMORY = 0, DEVICE_MEMORY = 2 };

/* Read by the tests. Freeing device or pinned memory waits for the whole device too. */
long device_waits, device_bytes, blocks_held, modules_loaded, launches, device_flags;

static struct { char *start; size_t size; } blocks[MAX_BLOCKS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

int hipMalloc(void **out, size_t size) {
    pthread_mutex_lock(&lock);
    if (blocks_held == MAX_BLOCKS) abort();
    blocks[blocks_held].start = *out = calloc(1, size);
    device_bytes += blocks[blocks_held++].size = size;
    return pthread_mutex_unlock(&lock);
}

int hipFree(void *start) {
    pthread_mutex_lock(&lock);
    long index = 0;
    while (index < blocks_held && blocks[index].start != start) index++;
    if (index == blocks_held) abort();
    device_bytes -= blocks[index].size;
    blocks[index] = blocks[--blocks_held];
    pthread_mutex_unlock(&lock);
    free(start);
    return COUNT(device_waits, 1);
}

int hipPointerGetAttributes(int *type, char *address) {
    pthread_mutex_lock(&lock);
    *type = HOST_MEMORY;
    for (long index = 0; index < blocks_held; index++)
        if (blocks[index].start <= address && address < blocks[index].start + blocks[index].size) *type = DEVICE_MEMORY;
    return pthread_mutex_unlock(&lock);
}

int hipHostMalloc(void **out, size_t size) { return hipMalloc(out, size); }
int hipHostFree(void *start) { return hipFree(start); }
int hipHostGetDevicePointer(void **out, void *address) { return *out = address, 0; }
int hipMemcpyAsync(void *to, void *from, size_t size) { return memcpy(to, from, size), 0; }
int hipDeviceSynchronize(void) { return COUNT(device_waits, 1); }
int hipModuleLoadData(void **out) { return *out = &lock, COUNT(modules_loaded, 1); }
int hipEventElapsedTime(float *milliseconds) { return *milliseconds = 1, 0; }
int hipGetDevice(int *device) { return *device = 0; }
int hipGetDeviceCount(int *count) { return *count = 1, 0; }
int hipSetDeviceFlags(unsigned flags) { return device_flags = flags, 0; }
int hipRuntimeGetVersion(int *version) { return *version = 60400000, 0; }
int hipDeviceGetPCIBusId(char *text) { return strcpy(text, "0000:0C:00.0"), 0; }
const char *hipGetErrorString(void) { return "a stand-in"; }

/* The offsets are those of hipDeviceProp_tR0600. */
int hipGetDevicePropertiesR0600(char *properties) {
    memset(properties, 0, 1472);
    strcpy(properties, "AMD Instinct MI300X");
    *(size_t *)(properties + 296) = 65536; /* shared memory of a block */
    *(int *)(properties + 308) = 64;       /* lanes of a wave */
    *(int *)(properties + 320) = 1024;     /* threads of a block */
    *(int *)(properties + 360) = 9;        /* major version */
    *(int *)(properties + 364) = 4;        /* minor version */
    *(int *)(properties + 388) = 304;      /* compute units */
    *(int *)(properties + 624) = 2048;     /* threads of a compute unit */
    strcpy(properties + 1160, "gfx942:sramecc+:xnack-");
    return 0;
}

int miopenFindSolutions(void *handle, void *problem, void *options, void **solutions, size_t *count) {
    return *solutions = &lock, *count = 1, 0;
}
int miopenGetSolutionSize(void *solution, size_t *size) { return *size = 8, 0; }
int miopenGetSolutionWorkspaceSize(void *solution, size_t *size) { return *size = 0; }
int miopenConvolutionForwardGetWorkSpaceSize(void *handle, void *w, void *x, void *conv, void *y, size_t *size) {
    return *size = 0;
}
int miopenCompileFusionPlan(void) { return FAILED; }
int hiprtcGetProgramLogSize(void *program, size_t *size) { return *size = 0; }
int hiprtcGetCodeSize(void *program, size_t *size) { return *size = 8, 0; }
