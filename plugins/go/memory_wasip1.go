package walmask

// Memory that the host reads and writes, as the component model's canonical ABI lays it out.

import "unsafe"

// span is a list or a string. Go's own pointers have 64 bits, and the ABI's have 32.
type span struct{ address, length uint32 }

var (
	// The collector does not see a span, so these keep what the host has written, and what it has yet to read.
	received, lent []unsafe.Pointer

	hasStarted bool
	// The WASI adapter asks for its stack and its state while Go's runtime starts, before there is a heap.
	early     [2 << 16 / 8]uint64
	earlyUsed uint32
)

func init() {
	hasStarted = true
}

//go:wasmimport wasi_snapshot_preview1 adapter_monotonic_clock_set_paused
func pauseClock(paused bool)

//go:wasmexport cabi_realloc
//go:nosplit
func reallocate(old unsafe.Pointer, oldSize, _, size uint32) unsafe.Pointer {
	words := (size + 7) / 8
	if !hasStarted {
		earlyUsed += words
		return unsafe.Pointer(&early[earlyUsed-words : earlyUsed][0])
	}
	// An allocation may start the collector, which reads the clock, and the host must not be called from here.
	pauseClock(true)
	block := unsafe.Pointer(&make([]uint64, words+1)[0])
	received = append(received, block)
	copy(unsafe.Slice((*byte)(block), size), unsafe.Slice((*byte)(old), oldSize))
	pauseClock(false)
	return block
}

// release lets the collector have the blocks that nothing else points to.
func release(blocks *[]unsafe.Pointer) {
	clear(*blocks)
	*blocks = (*blocks)[:0]
}

func view[T any](s span) []T {
	return unsafe.Slice((*T)(unsafe.Add(nil, s.address)), s.length)
}

func viewText(s span) string {
	return unsafe.String((*byte)(unsafe.Add(nil, s.address)), s.length)
}

func lend[T any](items []T) span {
	start := unsafe.Pointer(unsafe.SliceData(items))
	lent = append(lent, start)
	return span{uint32(uintptr(start)), uint32(len(items))}
}

func lendText(text string) span {
	return lend([]byte(text))
}

// answer gives the address of a function's result.
func answer[T any](result T) uint32 {
	return lend([]T{result}).address
}
