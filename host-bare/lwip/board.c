#include "board.h"

#include <lwip/etharp.h>
#include <lwip/sys.h>
#include <string.h>

extern uint32_t data_start[], data_end[], data_image[], bss_start[], bss_end[], stack_top[];
int main(void);

#define WORD_AT(address) (*(volatile uint32_t *)(address))
enum { PROCESSOR_HZ = 25000000, STACK_PAINT = 0x4CCCCCCC };

static volatile uint64_t milliseconds;

static void tick(void) { milliseconds++; }
static void fault(void) { board_halt("fault", -1); }

void reset(void)
{
	WORD_AT(0xE000ED88) = 0xF << 20; /* Turns the FPU on. */
	memcpy(data_start, data_image, (size_t)(data_end - data_start) * 4);
	memset(bss_start, 0, (size_t)(bss_end - bss_start) * 4);
	for (volatile uint32_t *word = bss_end; word < (uint32_t *)__builtin_frame_address(0) - 16; word++)
		*word = STACK_PAINT;
	WORD_AT(0xE000E014) = PROCESSOR_HZ / 1000 - 1; /* SysTick */
	WORD_AT(0xE000E010) = 7;
	board_halt("main returned ", main());
}

__attribute__((section(".vectors"), used)) static const struct {
	void *stack;
	void (*handlers[15])(void);
} vectors = {stack_top, {reset, fault, fault, [14] = tick}};

uint64_t board_now(void)
{
	uint64_t now;
	while ((now = milliseconds) != milliseconds)
		; /* The tick came between the two halves. */
	return now * 1000000;
}

u32_t sys_now(void) { return (u32_t)milliseconds; }
void board_sleep(void) { __asm__ volatile("wfi"); }

uint32_t board_most_stack_used(void)
{
	const volatile uint32_t *word = bss_end;
	while (*word == STACK_PAINT)
		word++;
	return (uint32_t)(stack_top - word) * 4;
}

/* Semihosting asks the machine that runs QEMU. It faults on a board with no debugger. */
enum { SYS_OPEN = 1, SYS_WRITE0 = 4, SYS_READ = 6, SYS_EXIT = 0x18 };

static int semihost(int operation, const void *argument)
{
	register int result __asm__("r0") = operation;
	register const void *block __asm__("r1") = argument;
	__asm__ volatile("bkpt 0xAB" : "+r"(result) : "r"(block) : "memory");
	return result;
}

void board_seed(uint8_t seed[16])
{
	static const char name[] = "/dev/urandom";
	int file = semihost(SYS_OPEN, (uintptr_t[]){(uintptr_t)name, 1, sizeof name - 1});
	if (file < 0 || semihost(SYS_READ, (uintptr_t[]){(uintptr_t)file, (uintptr_t)seed, 16}))
		board_halt("there is no entropy for the seed", -1);
}

void board_say(const char *text, int32_t number)
{
	char digits[12] = "";
	if (number >= 0)
		lwip_itoa(digits, sizeof digits, number);
	semihost(SYS_WRITE0, text);
	semihost(SYS_WRITE0, digits);
	semihost(SYS_WRITE0, "\n");
}

void board_halt(const char *why, int32_t number)
{
	board_say(why, number);
	for (;;)
		semihost(SYS_EXIT, 0);
}

/* The LAN9118 Ethernet controller, whose frames go through FIFOs a word at a time. */
#define LAN(offset) WORD_AT(0x40200000 + (offset))
enum { RX_DATA = 0, TX_DATA = 0x20, RX_STATUS = 0x40, TX_CONFIG = 0x70, RX_INFO = 0x7C, TX_INFO = 0x80 };
enum { MAC_COMMAND = 0xA4, MAC_DATA = 0xA8, MAC_CONTROL = 1, MAC_ADDRESS_HIGH, MAC_ADDRESS_LOW };

/* QEMU finishes each command at once. A real controller has to be waited for. */
static uint32_t read_mac(uint32_t which)
{
	LAN(MAC_COMMAND) = 3u << 30 | which;
	return LAN(MAC_DATA);
}

static err_t send_frame(struct netif *netif, struct pbuf *frame)
{
	(void)netif;
	if ((LAN(TX_INFO) & 0xFFFF) < frame->tot_len + 12u)
		return ERR_BUF;
	LAN(TX_DATA) = 3 << 12 | frame->tot_len; /* Its first and last segment. */
	LAN(TX_DATA) = frame->tot_len;
	for (u16_t at = 0; at < frame->tot_len; at += 4) {
		uint32_t word = 0;
		pbuf_copy_partial(frame, &word, 4, at);
		LAN(TX_DATA) = word;
	}
	return ERR_OK;
}

err_t board_start_ethernet(struct netif *netif)
{
	uint32_t address[2] = {read_mac(MAC_ADDRESS_LOW), read_mac(MAC_ADDRESS_HIGH)};
	memcpy(netif->hwaddr, address, netif->hwaddr_len = ETH_HWADDR_LEN);
	netif->mtu = 1500;
	netif->flags = NETIF_FLAG_BROADCAST | NETIF_FLAG_ETHARP | NETIF_FLAG_LINK_UP;
	netif->output = etharp_output;
	netif->linkoutput = send_frame;
	LAN(TX_CONFIG) = 3 << 1; /* On, with no status words. */
	LAN(MAC_DATA) = 3 << 2;  /* The receiver and the transmitter. */
	LAN(MAC_COMMAND) = 1u << 31 | MAC_CONTROL;
	return ERR_OK;
}

int board_receive(struct netif *netif)
{
	if (!(LAN(RX_INFO) >> 16 & 0xFF))
		return 0;
	uint32_t status = LAN(RX_STATUS), words = ((status >> 16 & 0x3FFF) + 3) / 4;
	/* IP ignores the padding and the checksum after its packet. A frame in error is dropped. */
	struct pbuf *frame = status & 1 << 15 ? NULL : pbuf_alloc(PBUF_RAW, (u16_t)(words * 4), PBUF_RAM);
	for (uint32_t nth = 0; nth < words; nth++) {
		uint32_t word = LAN(RX_DATA);
		if (frame)
			((uint32_t *)frame->payload)[nth] = word;
	}
	if (frame && netif->input(frame, netif) != ERR_OK)
		pbuf_free(frame);
	return 1;
}
