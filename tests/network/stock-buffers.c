/* Preloaded, this caps socket buffers as a stock kernel does. The sysctls net.core.rmem_max and
 * wmem_max cannot be lowered for one network namespace. */
#define _GNU_SOURCE
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

int setsockopt(int fd, int level, int name, const void *value, socklen_t length)
{
	static const int stock = 208 * 1024;

	if (level == SOL_SOCKET && (name == SO_RCVBUF || name == SO_SNDBUF) &&
	    length == sizeof(stock) && *(const int *)value > stock)
		value = &stock;
	return syscall(SYS_setsockopt, fd, level, name, value, length);
}
