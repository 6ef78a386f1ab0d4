/* A stand-in for both libnvidia-ml.so.1 and libcuda.so.1. It reads its machine from the environment at each call.
 *
 *   STAND_IN_GPUS      each GPU's compute capability, in the order of the PCI bus: "70,90,90"
 *   STAND_IN_FASTEST   the GPU that CUDA puts first, unless CUDA_DEVICE_ORDER is PCI_BUS_ID
 *   STAND_IN_CUDA      the newest CUDA that the driver runs: "13000"
 *   STAND_IN_NVSWITCH  "1" if GPUs from sm_90 on can multicast
 *   STAND_IN_CLUSTER   the number of the multi-node NVLink system
 *   STAND_IN_BROKEN    "1" if CUDA does not start
 *   STAND_IN_CONTEXT   the error with which making a context fails
 *
 * GPU n has the UUID GPU-0n000000-0000-0000-0000-000000000000. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int cuda_started;

static int number(const char *name) { return getenv(name) ? atoi(getenv(name)) : 0; }

static int capability(long gpu) {
  const char *rest = getenv("STAND_IN_GPUS");
  for (; rest && gpu; gpu--) rest = strchr(rest, ',') ? strchr(rest, ',') + 1 : NULL;
  return rest ? atoi(rest) : 0;
}

static int count_gpus(int *count) {
  for (*count = 0; capability(*count);) ++*count;
  return 0;
}

static int gpu_of(int device) {
  const char *order = getenv("CUDA_DEVICE_ORDER");
  int fastest = order && !strcmp(order, "PCI_BUS_ID") ? 0 : number("STAND_IN_FASTEST");
  return device == 0 ? fastest : device <= fastest ? device - 1 : device;
}

const char *nvmlErrorString(int code) { return "Driver Not Loaded"; }
int nvmlInit_v2(void) { return getenv("STAND_IN_GPUS") ? 0 : 9; }
int nvmlShutdown(void) { return 0; }
int nvmlSystemGetDriverVersion(char *text, int size) { return !snprintf(text, size, "550.54"); }
int nvmlSystemGetCudaDriverVersion(int *version) { return *version = number("STAND_IN_CUDA"), 0; }
int nvmlDeviceGetCount_v2(int *count) { return count_gpus(count); }
int nvmlDeviceGetHandleByIndex_v2(int gpu, long *handle) { return *handle = gpu + 1, 0; }
int nvmlDeviceGetComputeMode(long handle, int *mode) { return *mode = 0; }

int nvmlDeviceGetUUID(long handle, char *text, int size) {
  return !snprintf(text, size, "GPU-%02lx000000-0000-0000-0000-000000000000", handle - 1);
}

int nvmlDeviceGetName(long handle, char *text, int size) {
  int sm = capability(handle - 1);
  return !snprintf(text, size, "%s", sm == 70 ? "V100" : sm == 75 ? "T4" : sm == 80 ? "A100" : sm == 89 ? "L4" : "H100");
}

int nvmlDeviceGetCudaComputeCapability(long handle, int *major, int *minor) {
  *major = capability(handle - 1) / 10, *minor = capability(handle - 1) % 10;
  return 0;
}

int nvmlDeviceGetGpuFabricInfo(long handle, char *cluster) { return *cluster = number("STAND_IN_CLUSTER"), 0; }

int cuInit(int flags) { return cuda_started = 1, number("STAND_IN_BROKEN"); }
int cuDevicePrimaryCtxRetain(void **context, int device) { return number("STAND_IN_CONTEXT"); }
int cuDeviceGetCount(int *count) { return count_gpus(count); }
int cuDeviceGetUuid(char *uuid, int device) { return *uuid = gpu_of(device), 0; }

int cuDeviceGetAttribute(int *value, int attribute, int device) {
  *value = attribute == 132 && number("STAND_IN_NVSWITCH") && capability(gpu_of(device)) >= 90;
  return 0;
}
