//go:build linux && (amd64 || arm64)

package uverbs

import (
	"encoding/hex"
	"fmt"
	"math/bits"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// The host's directory stands for /sys, and its dev/infiniband for /dev/infiniband, whose files only root could
// create. Each of ours is a link to a harmless character device, which the first command replaces with a ringFile.

const (
	deviceDirectory    = "/dev/infiniband"
	listenersDirectory = "/listening"
	cmFile             = "/rdma_cm"
)

// placeholders are the character devices that every system has. Which of them a command comes
// through tells which device it is for.
var placeholders = [...]string{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"}

// MaxDevices is the most that a host can have.
const MaxDevices = len(placeholders)

// The versions of Linux's interfaces.
const verbsABI, rxeABI, cmABI = 6, 2, 4

// cmPlaceholder is the number of /dev/null.
var cmPlaceholder = unix.Mkdev(1, 3)

// deviceName is what selects the provider, where there is no netlink.
func deviceName(index int) string { return fmt.Sprint("rxe", index) }

func verbsFileName(index int) string { return fmt.Sprint("uverbs", index) }

// publish writes the files by which programs find d, which is to be the host's next device.
func (h *Host) publish(d *device) error {
	index := len(h.devices)
	var stat unix.Stat_t
	if err := unix.Stat(placeholders[index], &stat); err != nil {
		return fmt.Errorf("%s: %w", placeholders[index], err)
	}
	d.placeholder = stat.Rdev
	t := newSysfsTree(h.dir)
	if index == 0 {
		t.publishMachine()
	}
	name, file := deviceName(index), verbsFileName(index)
	t.link(file, placeholders[index]) // for static programs
	t.publishCharacterDevice("infiniband_verbs", file, placeholders[index], d.placeholder, rxeABI)
	t.constant("class/infiniband_verbs/"+file+"/ibdev", name)
	t.publishDevice(d, name)
	if t.err != nil {
		return fmt.Errorf("the files of %s cannot be written: make room in /dev/shm, or raise ulimit -f: %w", name, t.err)
	}
	d.files.start(h.report)
	return nil
}

func (t *sysfsTree) publishMachine() {
	t.constant("class/infiniband_verbs/abi_version", fmt.Sprint(verbsABI))
	t.publishCharacterDevice("misc", "rdma_cm", os.DevNull, cmPlaceholder, cmABI)
	t.linkRest("/sys")
}

func (t *sysfsTree) publishCharacterDevice(class, name, placeholder string, number uint64, abi int) {
	dir, major, minor := "class/"+class+"/"+name+"/", unix.Major(number), unix.Minor(number)
	t.link("dev/infiniband/"+name, placeholder)
	t.link(dir+"subsystem", "../../"+class)
	t.constant(dir+"abi_version", fmt.Sprint(abi))
	t.constant(dir+"dev", fmt.Sprintf("%d:%d", major, minor))
	t.constant(dir+"uevent", fmt.Sprintf("MAJOR=%d\nMINOR=%d\nDEVNAME=infiniband/%s\nDEVMODE=0666", major, minor, name))
}

func (t *sysfsTree) publishDevice(d *device, name string) {
	dir, guid, port := "class/infiniband/"+name+"/", d.guid(), d.portAttributes()
	_, netdev := d.networkInterface()
	t.link(dir+"subsystem", "../../infiniband")
	for file, text := range map[string]string{
		"uevent":         "NAME=" + name,
		"node_type":      "1: CA",
		"node_desc":      "rxe",
		"node_guid":      inGroups(guid[:]),
		"sys_image_guid": inGroups(guid[:]),
		"fw_ver":         "",
		"parent":         netdev,
		// This is where scripts look for a card's interface. rxe has only the file above.
		"device/net/" + netdev + "/dev_port": "0",

		"ports/1/link_layer":     "Ethernet",
		"ports/1/rate":           rateOf(port),
		"ports/1/cap_mask":       fmt.Sprintf("0x%08x", port.Flags),
		"ports/1/lid":            "0x0",
		"ports/1/lid_mask_count": "0",
		"ports/1/sm_lid":         "0x0",
		"ports/1/sm_sl":          "0",
		"ports/1/pkeys/0":        "0xffff",
	} {
		t.constant(dir+file, text)
	}
	t.publishGIDs(dir+"ports/1/", d.ip().As16(), netdev)
	d.files = newPortFiles(t, dir+"ports/1/", d)
}

func (t *sysfsTree) publishGIDs(port string, gid [16]byte, netdev string) {
	// Reading this fails with EINVAL, by which libibverbs knows an attribute of an empty entry.
	const unreadable = "/proc/self/ns/mnt"
	for i := range gidTableSize {
		address, typ, ndev := fmt.Sprint(port, "gids/", i), fmt.Sprint(port, "gid_attrs/types/", i), fmt.Sprint(port, "gid_attrs/ndevs/", i)
		if i < gidCount {
			t.constant(address, inGroups(gid[:]))
			t.constant(typ, "RoCE v2")
			t.constant(ndev, netdev)
		} else {
			t.constant(address, inGroups(make([]byte, len(gid))))
			t.link(typ, unreadable)
			t.link(ndev, unreadable)
		}
	}
}

// rateOf words a port's active width and speed, each of which is one bit.
func rateOf(port portAttr) string {
	lanes := [...]int{1, 4, 8, 12, 2}[bits.TrailingZeros8(port.Width)]
	speed := [...]struct {
		name    string
		perLane float64
	}{{"SDR", 2.5}, {"DDR", 5}, {"QDR", 10}, {"FDR10", 10}, {"FDR", 14}, {"EDR", 25}, {"HDR", 50}, {"NDR", 100}}[bits.TrailingZeros8(port.Speed)]
	return fmt.Sprintf("%g Gb/sec (%dX %s)", float64(lanes)*speed.perLane, lanes, speed.name)
}

// inGroups writes b as sysfs does a GUID or a GID.
func inGroups(b []byte) string {
	var groups []string
	for pair := range slices.Chunk(b, 2) {
		groups = append(groups, hex.EncodeToString(pair))
	}
	return strings.Join(groups, ":")
}

// networkInterface returns the one that has the device's address, or else loopback.
func (d *device) networkInterface() (index int, name string) {
	if addr := d.Addr(); !addr.Addr().IsLoopback() && slices.Contains(d.link.HostAddrs, netip.PrefixFrom(d.ip(), d.ip().BitLen())) {
		interfaces, _ := net.Interfaces() // it is only shown
		for _, i := range interfaces {
			addrs, _ := i.Addrs()
			if slices.ContainsFunc(addrs, func(a net.Addr) bool { return strings.HasPrefix(a.String(), addr.Addr().WithZone("").String()+"/") }) {
				return i.Index, i.Name
			}
		}
	}
	return 1, "lo"
}

// asProgram is for the queries that sysfs and netlink must answer as libibverbs does.
func (d *device) asProgram() *call { return &call{deviceContext: &deviceContext{dev: d}} }

func (d *device) portAttributes() portAttr {
	port, _ := d.asProgram().queryPort(&portArgs{Port: 1}) // which exists
	return port
}
