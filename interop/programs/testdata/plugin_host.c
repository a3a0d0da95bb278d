// plugin_host [apart] LIBRARY loads one that has libibverbs in it, perhaps in a namespace of its own.
// It opens a device through that, and unloads it.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <unistd.h>

#include "check.h"

int main(int argc, char **argv)
{
	void *library = dlmopen(argc > 2 ? LM_ID_NEWLM : LM_ID_BASE, argv[argc - 1], RTLD_LAZY);
	CHECK(library);
	void **(*list)(int *) = dlsym(library, "ibv_get_device_list");
	void *(*open_device)(void *) = dlsym(library, "ibv_open_device");
	void **devices = list(NULL);
	CHECK(devices && devices[0] && open_device(devices[0]) && !dlclose(library));
	return write(STDOUT_FILENO, "unloaded\n", 9) != 9;
}
