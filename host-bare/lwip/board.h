/* Arm's MPS2 with the AN386 image, as QEMU has it. Replace board.c for your hardware. */
#include <lwip/netif.h>

/* Nanoseconds since the start. */
uint64_t board_now(void);
/* Fills the device's secret. A real board takes it from a hardware random number generator. */
void board_seed(uint8_t seed[16]);
/* Prints a line, which ends in `number` unless that is negative. */
void board_say(const char *text, int32_t number);
_Noreturn void board_halt(const char *why, int32_t number);
uint32_t board_most_stack_used(void);

/* For netif_add. */
err_t board_start_ethernet(struct netif *netif);
/* Gives lwIP one frame, and returns whether there was any. */
int board_receive(struct netif *netif);
/* Stops the processor until the clock's next tick. */
void board_sleep(void);
