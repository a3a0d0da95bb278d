package verbstest

import (
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
)

func getenv(name string) string { return strings.ToLower(strings.TrimSpace(os.Getenv(name))) }

// randomSeed serves the whole process, so that one number replays a test that
// has several networks.
var randomSeed = rand.Uint64()

// chooseSeed returns a seed that is the same in every run unless the user says otherwise.
func chooseSeed(given uint64, testName string) (uint64, error) {
	switch text := getenv("GOROCE_SEED"); {
	case text == "random":
		return randomSeed, nil
	case text != "":
		seed, err := strconv.ParseUint(text, 10, 64)
		if err != nil {
			return 0, fmt.Errorf(`GOROCE_SEED is %q, not a decimal number or "random"`, text)
		}
		return seed, nil
	case given != 0:
		return given, nil
	}
	hash := fnv.New32a()
	hash.Write([]byte(testName))
	return uint64(hash.Sum32()), nil
}

func wantsUDP() (bool, error) {
	switch text := getenv("GOROCE_NET"); text {
	case "", "sim", "udp":
		return text == "udp", nil
	default:
		return false, fmt.Errorf(`GOROCE_NET is %q, not "sim" or "udp"`, text)
	}
}
