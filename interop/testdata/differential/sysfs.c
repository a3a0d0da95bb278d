// A device's files in sysfs, as a program that has looked for devices finds them.
#include <dirent.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <unistd.h>

#include "answer.h"

#define DEVICE "/sys/class/infiniband/rxe0/"
#define PORT DEVICE "ports/1/"

static void show_file(const char *path)
{
	char text[64] = "";
	int fd = open(path, O_RDONLY);
	if (fd < 0 || read(fd, text, sizeof text - 1) < 0)
		answer_errno(path, errno);
	else
		printf("%s: \"%.*s\"\n", path, (int)strcspn(text, "\n"), text);
	close(fd);
}

static void show_directory(const char *path)
{
	struct dirent **entries;
	int n = scandir(path, &entries, NULL, alphasort);
	MUST(n > 0);
	printf("%s:", path);
	for (int i = 0; i < n; i++)
		printf(" %s", entries[i]->d_name);
	printf("\n");
}

int main(void)
{
	const char *files[] = {
		DEVICE "node_type", DEVICE "node_desc", DEVICE "fw_ver", DEVICE "uevent",
		PORT "state", PORT "phys_state", PORT "rate", PORT "link_layer", PORT "lid", PORT "lid_mask_count", PORT "sm_lid", PORT "sm_sl",
		PORT "pkeys/0", PORT "gids/3", PORT "gid_attrs/types/1", PORT "gid_attrs/types/3", PORT "gid_attrs/ndevs/3",
		"/sys/class/infiniband_verbs/abi_version", "/sys/class/infiniband_verbs/uverbs0/abi_version",
		"/sys/class/infiniband_verbs/uverbs0/ibdev", "/sys/class/misc/rdma_cm/abi_version", NULL,
	};
	const char *directories[] = {"/dev/infiniband", PORT "hw_counters", PORT "cm_tx_msgs", PORT "cm_rx_msgs", PORT "cm_tx_retries", NULL};
	MUST(ibv_get_device_list(NULL));
	for (const char **path = files; *path; path++)
		show_file(*path);
	for (const char **path = directories; *path; path++)
		show_directory(*path);
}
