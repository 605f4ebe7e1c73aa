/* A stand-in for libnvidia-ml.so.1, so that the real pynvml has something to call.
 *
 * Each field of each device is a file, $FAKE_NVML/INDEX/FIELD, read anew at every call. A missing file means
 * "not supported", and "!N" is the error N. The file `fault` applies to all fields, and may also say "hang".
 * A MIG slice is a device too, in the folder 100 * (CARD + 1) + SLOT. When the driver's file `load` changes, as on
 * a reload, every call fails until NVML is initialised again. Its file `build` names the library that it needs.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifndef BUILD
#define BUILD 0
#endif

enum { UNINITIALIZED = 1, TIMEOUT = 10, VERSION_MISMATCH = 18 };
enum { OK = 0, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, DRIVER_NOT_LOADED = 9, TEXT = 4096 };
typedef unsigned long long u64;
typedef struct { u64 total, free, used; } Memory;
typedef struct { unsigned version; u64 total, reserved, free, used; } Memory2;
typedef struct { char legacy[16]; unsigned numbers[5]; char bus_id[32]; } Pci;
typedef struct { unsigned pid; u64 memory; unsigned instances[2]; } Process;
typedef struct { unsigned pid; u64 time; unsigned sm, others[3]; } Load;
typedef struct { long device; u64 type, data; unsigned instances[2]; } Event;
typedef struct { long device; int read; } EventSet;

static char initialised_load[TEXT];

#define TRY(call) do { int error = (call); if (error) return error; } while (0)

/* A handle is the index plus one; handle 0 is the driver's own folder. */
static int slurp(long device, const char *name, char *text) {
    const char *top = getenv("FAKE_NVML");
    char path[TEXT];
    if (!top) return DRIVER_NOT_LOADED;
    if (device) snprintf(path, TEXT, "%s/%ld/%s", top, device - 1, name);
    else snprintf(path, TEXT, "%s/%s", top, name);
    FILE *file = fopen(path, "r");
    if (!file) return NOT_SUPPORTED;
    text[fread(text, 1, TEXT - 1, file)] = 0;
    fclose(file);
    return text[0] == '!' ? atoi(text + 1) : OK;
}

static int field(long device, const char *name, char *text) {
    int error;
    if (device && !slurp(0, "load", text) && strcmp(text, initialised_load)) return UNINITIALIZED;
    while (!(error = slurp(device, "fault", text)) && !strcmp(text, "hang")) usleep(20000);
    return error && error != NOT_SUPPORTED ? error : slurp(device, name, text);
}

static int number(long device, const char *name, unsigned *out) {
    char text[TEXT];
    TRY(field(device, name, text));
    *out = atoi(text);
    return OK;
}

static int string(long device, const char *name, char *out, unsigned size) {
    char text[TEXT];
    TRY(field(device, name, text));
    snprintf(out, size, "%s", text);
    return OK;
}

int nvmlInitWithFlags(unsigned flags) {
    unsigned value;
    TRY(number(0, "count", &value));
    if (!number(0, "build", &value) && value != BUILD) return VERSION_MISMATCH;
    slurp(0, "load", initialised_load);
    return OK;
}

int nvmlShutdown(void) { return OK; }
const char *nvmlErrorString(int error) { return "a fault"; }
int nvmlDeviceGetCount_v2(unsigned *out) { return number(0, "count", out); }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *out) { char text[TEXT]; return field(*out = index + 1, "uuid", text); }
int nvmlSystemGetDriverVersion(char *out, unsigned size) { return string(0, "driver", out, size); }
int nvmlDeviceGetUUID(long device, char *out, unsigned size) { return string(device, "uuid", out, size); }
int nvmlDeviceGetName(long device, char *out, unsigned size) { return string(device, "name", out, size); }
int nvmlDeviceGetSerial(long device, char *out, unsigned size) { return string(device, "serial", out, size); }
int nvmlDeviceGetPciInfo_v3(long device, Pci *out) { return string(device, "bus", out->bus_id, 32); }
int nvmlDeviceGetMinorNumber(long device, unsigned *out) { return number(device, "minor", out); }
int nvmlDeviceGetTemperature(long device, int sensor, unsigned *out) { return number(device, "temperature", out); }
int nvmlDeviceGetPowerUsage(long device, unsigned *out) { return number(device, "power", out); }
int nvmlDeviceGetEnforcedPowerLimit(long device, unsigned *out) { return number(device, "power_limit", out); }

int nvmlDeviceGetUtilizationRates(long device, unsigned out[2]) {
    char text[TEXT];
    TRY(field(device, "utilization", text));
    out[1] = 0;
    sscanf(text, "%u %u", &out[0], &out[1]);
    return OK;
}

/* "USED TOTAL". The first version of the call adds 512 MiB that the driver has reserved. */
int nvmlDeviceGetMemoryInfo(long device, Memory *out) {
    char text[TEXT];
    TRY(field(device, "memory", text));
    sscanf(text, "%llu %llu", &out->used, &out->total);
    out->used += 512 << 20;
    return OK;
}

int nvmlDeviceGetMemoryInfo_v2(long device, Memory2 *out) {
    char text[TEXT];
    TRY(field(device, "memory", text));
    sscanf(text, "%llu %llu", &out->used, &out->total);
    return OK;
}

/* Lines of "PID BYTES PERCENT", where -1 bytes means no figure. A first call asks how many there are. */
static int list(long device, const char *name, unsigned *count, Process *processes, Load *loads) {
    char text[TEXT], *rest = text;
    unsigned found = 0, pid, percent;
    long long bytes;
    int length;
    TRY(field(device, name, text));
    for (; sscanf(rest, "%u %lld %u%n", &pid, &bytes, &percent, &length) == 3; rest += length, found++) {
        if (processes && found < *count) processes[found] = (Process){pid, bytes};
        if (loads && found < *count) loads[found] = (Load){pid, 1, percent};
    }
    int fits = found <= *count;
    *count = found;
    return fits ? OK : INSUFFICIENT_SIZE;
}

int nvmlDeviceGetComputeRunningProcesses_v3(long device, unsigned *count, Process *out) { return list(device, "processes", count, out, NULL); }
int nvmlDeviceGetGraphicsRunningProcesses_v3(long device, unsigned *count, Process *out) { return list(device, "graphics", count, out, NULL); }

int nvmlDeviceGetProcessUtilization(long device, Load *out, unsigned *count, u64 since) {
    int error = list(device, "processes", count, NULL, out);
    return !error && !*count ? NOT_FOUND : error;
}

int nvmlDeviceGetMigMode(long device, unsigned *current, unsigned *pending) { return number(device, "mig", current); }
int nvmlDeviceGetMaxMigDeviceCount(long device, unsigned *out) { *out = 7; return OK; }
int nvmlDeviceGetGpuInstanceId(long device, unsigned *out) { return number(device, "instance", out); }

int nvmlDeviceGetMigDeviceHandleByIndex(long device, unsigned slot, long *out) {
    char text[TEXT];
    return field(*out = 100 * device + slot + 1, "uuid", text) ? NOT_FOUND : OK;
}

/* Only uncorrected errors since the last reset are counted. */
int nvmlDeviceGetTotalEccErrors(long device, unsigned type, unsigned counter, u64 *out) {
    unsigned count = 0;
    if (type == 1 && counter == 0) TRY(number(device, "ecc", &count));
    *out = count;
    return OK;
}

/* The file `xids` has lines of "XID INSTANCE". A set gets those that are added after its device is registered. */
int nvmlEventSetCreate(EventSet **out) { *out = calloc(1, sizeof(EventSet)); return OK; }

int nvmlEventSetWait_v2(EventSet *set, Event *out, unsigned milliseconds) {
    char text[TEXT];
    int length;
    if (slurp(set->device, "xids", text) || strlen(text) <= set->read) return TIMEOUT;
    *out = (Event){set->device, 8};
    if (sscanf(text + set->read, "%llu %u%n", &out->data, &out->instances[0], &length) != 2) return TIMEOUT;
    set->read += length;
    return OK;
}

int nvmlDeviceRegisterEvents(long device, u64 types, EventSet *set) {
    char text[TEXT];
    set->device = device;
    set->read = slurp(device, "xids", text) ? 0 : strlen(text);
    return types == 8 ? OK : NOT_SUPPORTED;
}

/* The file `nvlinkN` has the bus address at the link's other end, and `ancestorN` the PCIe level shared with card N. */
static int numbered(long device, const char *prefix, long n, char *text) {
    char name[64];
    snprintf(name, sizeof name, "%s%ld", prefix, n);
    return field(device, name, text);
}

int nvmlDeviceGetNvLinkState(long device, unsigned link, unsigned *out) {
    char text[TEXT];
    TRY(numbered(device, "nvlink", link, text));
    *out = 1;
    return OK;
}

int nvmlDeviceGetNvLinkRemotePciInfo_v2(long device, unsigned link, Pci *out) {
    char text[TEXT];
    TRY(numbered(device, "nvlink", link, text));
    snprintf(out->bus_id, 32, "%.31s", text);
    return OK;
}

int nvmlDeviceGetTopologyCommonAncestor(long device, long other, unsigned *out) {
    char text[TEXT];
    *out = numbered(device, "ancestor", other - 1, text) ? 50 : atoi(text);
    return OK;
}
