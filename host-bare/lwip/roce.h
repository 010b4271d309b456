/* Carries a device's packets on lwIP's IPv4. Use it from lwIP's own thread or loop. */
#include <lwip/err.h>
#include <nfsrdma.h>

/* Binds UDP port 4791, and from now on gives the device what arrives there. `now` is its clock. */
err_t roce_start(nfsrdma_device *device, uint64_t (*now)(void));

/* Runs the device's timers, and sends all that it has to send. */
void roce_transmit(void);
