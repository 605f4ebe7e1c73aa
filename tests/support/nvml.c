/* A stand-in for libnvidia-ml.so.1, so that the real pynvml has something to call.
 *
 * Each field of each device is a file, $FAKE_NVML/INDEX/FIELD, read anew at every call. A missing file means
 * "not supported", and "!N" is the error N. The file `fault` applies to all fields, and may also say "hang".
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK = 0, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, DRIVER_NOT_LOADED = 9, TEXT = 4096 };
typedef unsigned long long u64;
typedef struct { u64 total, free, used; } Memory;
typedef struct { unsigned version; u64 total, reserved, free, used; } Memory2;
typedef struct { char legacy[16]; unsigned numbers[5]; char bus_id[32]; } Pci;
typedef struct { unsigned pid; u64 memory; unsigned instances[2]; } Process;
typedef struct { unsigned pid; u64 time; unsigned sm, others[3]; } Load;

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

int nvmlInitWithFlags(unsigned flags) { unsigned count; return number(0, "count", &count); }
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
