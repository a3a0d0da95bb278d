//go:build linux

package nldev

import (
	"cmp"
	"slices"

	"golang.org/x/sys/unix"
)

// A Kind is a type of resource that Linux lists.
type Kind int

// The kinds, in the order of a summary.
const (
	PDs Kind = iota
	CQs
	QPs
	IDs // of rdma_cm
	MRs
	Contexts
	SRQs
	Kinds // how many there are
)

// A Resource is an object that a process has made on a device.
type Resource struct {
	Number  uint32  // unique for its device and kind
	PID     int     // zero once the process has ended
	Details Details // of the type for its kind
}

// Details are a [QP] or an [ID], or come from [PD], [CQ], [MR] or [SRQ]. A context has none.
type Details interface{ describe(body) body }

func (attributes body) describe(b body) body { return append(b, attributes...) }

// QP describes a queue pair, by the values of Linux's enums.
type QP struct {
	PD, Remote, ReceivePSN, SendPSN uint32
	Type, State                     uint8
	HasPort, Connected              bool // Connected is for RC and UC
}

// ID describes an rdma_cm identifier, by the values of Linux's enums.
type ID struct {
	QP, PortSpace       uint32 // QP is zero if there is none
	Type, State         uint8
	HasPort             bool   // a listener on all addresses has none
	Source, Destination []byte // each a struct sockaddr, or nil
}

// PD describes a protection domain.
func PD(context uint32, users int) Details {
	return body{}.uint64(userCount, uint64(users)).uint32(contextNumber, context)
}

// CQ describes a completion queue.
func CQ(context, entries uint32, users int) Details {
	return body{}.uint32(cqEntries, entries).uint64(userCount, uint64(users)).uint8(moderation, 0).uint32(contextNumber, context)
}

func (q QP) describe(b body) body {
	const migrated = 0
	if q.HasPort {
		b = b.uint32(portIndex, onlyPort)
	}
	if q.Connected {
		b = b.uint32(remoteQPN, q.Remote).uint32(receivePSN, q.ReceivePSN).uint8(migrationState, migrated)
	}
	return b.uint32(pdNumber, q.PD).uint32(sendPSN, q.SendPSN).uint8(resourceType, q.Type).uint8(resourceState, q.State)
}

func (id ID) describe(b body) body {
	if id.HasPort {
		b = b.uint32(portIndex, onlyPort)
	}
	b = b.uint32(portSpace, id.PortSpace).uint8(resourceState, id.State)
	if id.QP != 0 {
		b = b.uint32(localQPN, id.QP).uint8(resourceType, id.Type)
	}
	return b.address(sourceAddress, id.Source).address(remoteAddress, id.Destination)
}

func (b body) address(a attribute, sockaddr []byte) body {
	if sockaddr == nil {
		return b
	}
	storage := make([]byte, leastLengths[a])
	copy(storage, sockaddr)
	return b.bytes(a, storage)
}

// MR describes a memory region. Only a privileged user would be told its keys.
func MR(pd uint32, length uint64) Details {
	return body{}.uint64(mrLength, length).uint32(pdNumber, pd)
}

// SRQ describes a shared receive queue, which the QPs with those numbers use.
func SRQ(pd uint32, users []uint32) Details {
	const basic = 0
	var runs body
	for qps := slices.Sorted(slices.Values(users)); len(qps) > 0; {
		n := 1
		for n < len(qps) && qps[n] == qps[n-1]+1 {
			n++
		}
		run := body{}.uint32(localQPN, qps[0])
		if n > 1 {
			run = body{}.uint32(rangeStart, qps[0]).uint32(rangeEnd, qps[n-1])
		}
		runs, qps = runs.bytes(qpTable.entry().nested(), run), qps[n:]
	}
	return body{}.uint8(resourceType, basic).uint32(pdNumber, pd).bytes(qpTable.nested(), runs)
}

// A table is how the resources of a kind are asked for, and listed.
type table struct {
	name         string
	list, number attribute
	perPort      bool
	resources    func(*Device) []Resource
}

func ofKind(k Kind) func(*Device) []Resource {
	return func(d *Device) []Resource { return d.Resources(k) }
}

var tables = [Kinds]table{
	PDs:      {"pd", pdTable, pdNumber, false, ofKind(PDs)},
	CQs:      {"cq", cqTable, cqNumber, false, ofKind(CQs)},
	QPs:      {"qp", qpTable, localQPN, true, ofKind(QPs)},
	IDs:      {"cm_id", idTable, idNumber, true, ofKind(IDs)},
	MRs:      {"mr", mrTable, mrNumber, false, ofKind(MRs)},
	Contexts: {"ctx", contextTable, contextNumber, false, ofKind(Contexts)},
	SRQs:     {"srq", srqTable, srqNumber, false, ofKind(SRQs)},
}

// The tables of statistics.
var (
	counterSets    = table{number: counterSetNumber, perPort: true, resources: func(*Device) []Resource { return nil }}
	countedRegions = table{list: mrTable, number: mrNumber, resources: func(d *Device) (numbers []Resource) {
		for _, region := range d.Resources(MRs) {
			numbers = append(numbers, Resource{Number: region.Number})
		}
		return numbers
	}}
)

func summarize(d *Device, b body) body {
	var entries body
	for _, t := range tables {
		entry := body{}.string(summaryName, t.name).uint64(summaryCount, uint64(len(t.resources(d))))
		entries = entries.bytes(summaryTable.entry(), entry)
	}
	return b.bytes(summaryTable, entries)
}

func (t table) command() *command { return &command{get: t.get, dump: t.dump} }

func (t table) describe(b body, resource Resource) body {
	b = b.uint32(t.number, resource.Number)
	if resource.PID != 0 {
		b = b.uint32(processID, uint32(resource.PID))
	}
	if resource.Details != nil {
		b = resource.Details.describe(b)
	}
	return b
}

// excludes reports whether the request is for a port, and the resource is on none.
func (r *request) excludes(resource Resource) bool {
	switch details := resource.Details.(type) {
	case QP:
		return !details.HasPort && r.args.has(portIndex)
	case ID:
		return !details.HasPort && r.args.has(portIndex)
	}
	return false
}

func (t table) get(r *request) (body, error) {
	d, b, err := r.device()
	if err != nil || !r.args.has(t.number) || r.namesAbsentPort() || r.args.has(portIndex) != t.perPort {
		return nil, unix.EINVAL
	}
	resources := t.resources(d)
	i := slices.IndexFunc(resources, func(resource Resource) bool { return r.args.is(t.number, resource.Number) })
	if i < 0 {
		return nil, unix.ENOENT
	}
	if r.excludes(resources[i]) {
		return nil, unix.EAGAIN
	}
	return t.describe(b, resources[i]), nil
}

func (t table) dump(r *request) (bodies []body, err error) {
	d, handle, err := r.device()
	if err != nil || r.namesAbsentPort() {
		return nil, unix.EINVAL
	}
	resources := t.resources(d)
	slices.SortFunc(resources, func(a, b Resource) int { return cmp.Compare(a.Number, b.Number) })
	room := longestBody - len(handle) - 2*unix.SizeofNlAttr
	var entries, entry body
	for _, resource := range resources {
		if r.excludes(resource) {
			continue
		}
		entry = t.describe(entry[:0], resource)
		if len(entry) > longestEntry {
			return bodies, unix.EMSGSIZE
		}
		if len(entries) > 0 && len(entries)+len(entry) > room {
			bodies = append(bodies, handle.bytes(t.list, entries))
			entries = entries[:0]
		}
		entries = entries.bytes(t.list.entry(), entry)
	}
	if len(resources) > 0 {
		bodies = append(bodies, handle.bytes(t.list, entries))
	}
	return bodies, nil
}

// longestEntry is about what Linux can put in a part of a dump. Only an SRQ whose QPs have
// scattered numbers needs more than a page.
const longestEntry = 32000
