package settings

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
)

// ParsePorts reads a port or a range of them. Empty text gives zeros.
func ParsePorts(text string) (first, last int, err error) {
	if text == "" {
		return 0, 0, nil
	}
	low, high, isRange := strings.Cut(strings.ReplaceAll(text, ":", "-"), "-")
	if !isRange {
		high = low
	}
	first, lowErr := strconv.Atoi(strings.TrimSpace(low))
	last, highErr := strconv.Atoi(strings.TrimSpace(high))
	if lowErr != nil || highErr != nil || first < 1 || first > last || last > 65535 {
		return 0, 0, errors.New("want a port or a rising range within 1-65535, such as 50000-50063")
	}
	return first, last, nil
}

func checkPorts(text any) error {
	_, _, err := ParsePorts(text.(string))
	return err
}

func checkInterfaces(text any) error {
	for item := range strings.SplitSeq(text.(string), ",") {
		item = strings.TrimSpace(item)
		if _, err := netip.ParsePrefix(item); item == "" || strings.ContainsAny(item, " \t") || strings.Contains(item, "/") && err != nil {
			return fmt.Errorf("%q is not an interface, an address or a subnet such as 10.1.0.0/16", item)
		}
	}
	return nil
}

var checkGIDIndex = want("a number from 0 to 255", func(text string) bool {
	_, err := strconv.ParseUint(text, 10, 8)
	return err == nil
})

// The top bit of a partition key is for membership, and the rest is never 0.
var checkPKey = want("a partition key from 0x1 to 0xffff, other than 0x8000", func(text string) bool {
	key, err := strconv.ParseUint(text, 0, 16)
	return err == nil && key&0x7fff != 0
})
