package walmask

// Serves the plugin's masks through the WIT world in plugin.wit, whose records these structs mirror.

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"unsafe"
)

type witColumn struct{ data, ends, nulls span }

type witOptional struct {
	isSome bool
	value  uint32
}

type witColumnType struct {
	name span
	_    [3]witOptional
	_    span
}

type witMaskInfo struct {
	name, summary span
	outputs       uint32
}

type witOutput struct {
	text     bool
	longest  witOptional
	nullable bool
}

type witBinding struct {
	handle                       uint32
	version, outputs             span
	deterministic, collisionFree bool
}

type witResult[T any] struct {
	isError bool
	value   T
}

// A handle is an index here.
var bindings []*binding

//go:wasmexport walmask:plugin/masks@1.1.0#list-masks
func listMasks() uint32 {
	var masks []witMaskInfo
	for _, it := range definitions {
		masks = append(masks, witMaskInfo{lendText(it.Name), lendText(it.Summary), uint32(max(len(it.outputs), 1))})
	}
	return answer(lend(masks))
}

//go:wasmexport walmask:plugin/masks@1.1.0#bind
func bindMask(name, nameLength, options, optionsLength, inputs, inputCount, outputs, outputCount uint32) uint32 {
	release(&lent)
	defer release(&received)
	index := slices.IndexFunc(definitions, func(it *definition) bool { return it.Name == viewText(span{name, nameLength}) })
	if index < 0 {
		return failure(errors.New("no such mask"))
	}
	given := viewText(span{options, optionsLength})
	bound, err := definitions[index].bind(given, typeNames(span{inputs, inputCount}), Key{hostKey{}})
	if err != nil {
		return failure(err)
	}
	var declared []witOutput
	columns := typeNames(span{outputs, outputCount})
	for index, output := range bound.outputs {
		keepsType := bound.KeepsType || index < len(columns) && output.suits(columns[index])
		declared = append(declared, witOutput{!keepsType, witOptional{bound.Longest > 0, bound.Longest}, output.nullable})
	}
	bindings = append(bindings, bound)
	return answer(witResult[witBinding]{value: witBinding{
		uint32(len(bindings) - 1), lendText(bound.Version), lend(declared), !bound.NotDeterministic, bound.CollisionFree,
	}})
}

//go:wasmexport walmask:plugin/masks@1.1.0#apply
func applyMask(handle, rows, inputs, inputCount uint32) uint32 {
	defer reportPanic()
	release(&lent)
	var columns []column
	for _, it := range view[witColumn](span{inputs, inputCount}) {
		columns = append(columns, column{viewText(it.data), view[uint32](it.ends), view[byte](it.nulls)})
	}
	release(&received)
	outputs, err := bindings[handle].apply(int(rows), columns)
	if err != nil {
		return failure(err)
	}
	var results []witColumn
	for _, it := range outputs {
		results = append(results, witColumn{lend(it.data), lend(it.ends), lend(it.nulls)})
	}
	return answer(witResult[span]{value: lend(results)})
}

// reportPanic prints a mask's panic with its frames. It then traps, as other languages do, where Go would exit.
func reportPanic() {
	cause := recover()
	if cause == nil {
		return
	}
	fmt.Fprintln(os.Stderr, "panic:", cause)
	var callers [20]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(2, callers[:])])
	for frame, more := frames.Next(); more && frame.Function != "reflect.Value.call"; frame, more = frames.Next() {
		if !strings.HasPrefix(frame.Function, "runtime.") {
			fmt.Fprintf(os.Stderr, "%s:%d in %s\n", frame.File, frame.Line, frame.Function)
		}
	}
	trap()
}

func trap()

func typeNames(types span) (names []string) {
	for _, it := range view[witColumnType](types) {
		names = append(names, viewText(it.name))
	}
	return names
}

func failure(err error) uint32 {
	return answer(witResult[span]{true, lendText(strings.ToValidUTF8(err.Error(), "\uFFFD"))})
}

//go:wasmimport walmask:plugin/keys@1.1.0 digest
func hostDigest(messages string, ends *uint32, count uint32, result unsafe.Pointer)

//go:wasmimport walmask:plugin/keys@1.1.0 permute
func hostPermute(members *[40]byte, length uint32, result unsafe.Pointer)

type hostKey struct{}

// What a call to the host points to must not be on the stack, which may move while the host allocates its answer.
var call struct {
	end    uint32
	member [40]byte
	result span
}

func (hostKey) digest(message string) [32]byte {
	call.end = uint32(len(message))
	hostDigest(message, &call.end, 1, unsafe.Pointer(&call.result))
	digest := [32]byte(view[byte](call.result))
	release(&received)
	return digest
}

func (hostKey) permute(member [40]byte) uint64 {
	call.member = member
	hostPermute(&call.member, uint32(len(member)), unsafe.Pointer(&call.result))
	permuted := binary.LittleEndian.Uint64(view[byte](call.result))
	release(&received)
	return permuted
}
