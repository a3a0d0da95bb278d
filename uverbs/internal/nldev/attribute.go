//go:build linux

package nldev

import (
	"bytes"
	"encoding/binary"
	"slices"

	"golang.org/x/sys/unix"
)

var order = binary.NativeEndian

// An attribute is a value of enum rdma_nldev_attr. That of an entry follows that of its table.
type attribute uint16

const (
	deviceIndex      attribute = 1
	deviceName       attribute = 2
	portIndex        attribute = 3
	capabilities     attribute = 4
	nodeGUID         attribute = 6
	systemGUID       attribute = 7
	portState        attribute = 12
	physicalState    attribute = 13
	nodeType         attribute = 14
	summaryTable     attribute = 15
	summaryName      attribute = 17
	summaryCount     attribute = 18
	qpTable          attribute = 19
	localQPN         attribute = 21
	remoteQPN        attribute = 22
	receivePSN       attribute = 23
	sendPSN          attribute = 24
	migrationState   attribute = 25
	resourceType     attribute = 26
	resourceState    attribute = 27
	processID        attribute = 28
	idTable          attribute = 30
	portSpace        attribute = 32
	sourceAddress    attribute = 33
	remoteAddress    attribute = 34
	cqTable          attribute = 35
	cqEntries        attribute = 37
	userCount        attribute = 38
	mrTable          attribute = 40
	mrLength         attribute = 45
	pdTable          attribute = 46
	interfaceIndex   attribute = 50
	interfaceName    attribute = 51
	pdNumber         attribute = 60
	cqNumber         attribute = 61
	mrNumber         attribute = 62
	idNumber         attribute = 63
	contextNumber    attribute = 64
	namespaceMode    attribute = 66
	protocol         attribute = 67
	fileType         attribute = 69
	fileName         attribute = 70
	fileABI          attribute = 71
	fileNumber       attribute = 72
	driverID         attribute = 73
	counterMode      attribute = 74
	countedResource  attribute = 75
	counterSetNumber attribute = 79
	counterTable     attribute = 80
	counterName      attribute = 82
	counterValue     attribute = 83
	moderation       attribute = 84
	contextTable     attribute = 86
	srqTable         attribute = 88
	srqNumber        attribute = 90
	rangeStart       attribute = 91
	rangeEnd         attribute = 92
	copyOnFork       attribute = 93
	counterIndex     attribute = 94
	privilegedQKey   attribute = 96
	nameOrigin       attribute = 101
	monitorMode      attribute = 103
)

func (a attribute) entry() attribute { return a + 1 }

// nested marks an attribute as one that holds others. Linux marks only its newer tables.
func (a attribute) nested() attribute { return a | unix.NLA_F_NESTED }

// Linux checks every attribute of a request by these tables, whether or not the command uses it.
var (
	leastLengths = byAttribute(map[int][]attribute{
		1:   {11, 12, 13, 14, 25, 26, 27, 39, 55, 66, 84, 93, 95, 96, 97, 99, 101, 102},
		4:   {1, 3, 9, 10, 21, 22, 23, 24, 28, 32, 37, 42, 43, 48, 49, 50, 56, 57, 60, 61, 62, 63, 64, 68, 73, 74, 75, 76, 79, 90, 91, 92, 94},
		8:   {6, 7, 8, 18, 38, 44, 45, 58, 59, 71, 72, 83},
		128: {33, 34},
	})
	longestStrings = byAttribute(map[int][]attribute{
		1: {5, 17, 29, 54, 67, 70, 98}, 16: {51, 65}, 32: {69}, 64: {2}, 1 << 16: {82, 100},
	})
	nests = []attribute{15, 16, 19, 20, 30, 31, 35, 36, 40, 41, 46, 47, 52, 53, 77, 78, 80, 81, 86, 87, 88, 89}
)

func byAttribute(lists map[int][]attribute) map[attribute]int {
	lengths := map[attribute]int{}
	for length, list := range lists {
		for _, a := range list {
			lengths[a] = length
		}
	}
	return lengths
}

func (a attribute) check(value []byte) error {
	if longest, isString := longestStrings[a]; isString {
		if end := bytes.IndexByte(value, 0); end < 0 || end > longest {
			return unix.EINVAL
		}
		if len(bytes.TrimSuffix(value, []byte{0})) > longest {
			return unix.ERANGE
		}
	}
	if len(value) < leastLengths[a] || slices.Contains(nests, a) && len(value) > 0 && len(value) < unix.SizeofNlAttr {
		return unix.ERANGE
	}
	return nil
}

// arguments are the attributes of a request. Each is long enough for its type.
type arguments map[attribute][]byte

// parse keeps the last attribute of each type. As Linux does, it ignores bytes that are left over.
func parse(b []byte) (arguments, error) {
	args := arguments{}
	for len(b) >= unix.SizeofNlAttr {
		length := int(order.Uint16(b))
		if length < unix.SizeofNlAttr || length > len(b) {
			break
		}
		a := attribute(order.Uint16(b[2:]) &^ (unix.NLA_F_NESTED | unix.NLA_F_NET_BYTEORDER))
		args[a] = b[unix.SizeofNlAttr:length]
		if err := a.check(args[a]); err != nil {
			return nil, err
		}
		b = b[min(aligned(length), len(b)):]
	}
	return args, nil
}

func (args arguments) has(a attribute) bool { return args[a] != nil }

// is reports whether a 32-bit attribute is there, and has that value.
func (args arguments) is(a attribute, value uint32) bool {
	return args.has(a) && order.Uint32(args[a]) == value
}

func aligned(length int) int { return (length + 3) &^ 3 }

// A body is the encoded attributes of a reply. Its methods append one, as append does.
type body []byte

func (b body) bytes(a attribute, value []byte) body {
	b = order.AppendUint16(b, uint16(unix.SizeofNlAttr+len(value)))
	b = order.AppendUint16(b, uint16(a))
	b = append(b, value...)
	return append(b, make([]byte, aligned(len(value))-len(value))...)
}

func (b body) uint8(a attribute, v uint8) body   { return b.bytes(a, []byte{v}) }
func (b body) uint32(a attribute, v uint32) body { return b.bytes(a, order.AppendUint32(nil, v)) }
func (b body) uint64(a attribute, v uint64) body { return b.bytes(a, order.AppendUint64(nil, v)) }
func (b body) string(a attribute, v string) body { return b.bytes(a, []byte(v+"\x00")) }
