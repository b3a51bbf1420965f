// Package hostfile reads lists of hosts in the forms of Open MPI ("a slots=4"), MPICH ("a:4") and PBS (a name
// repeated), with Slurm's ranges ("n[01-04]"), and those that batch systems give their jobs.
//
// Invariants:
//   - A name is never empty, never starts with a dash, and holds nothing that a shell would read, so it is safe as
//     an argument of ssh.
//   - Whatever is not understood is an error that gives its line.
package hostfile

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"unicode"

	utf "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Limits on a list.
const (
	maxSize  = 64 << 20 // bytes in a file
	maxSlots = 1 << 24  // in one entry
	maxName  = 255
)

// Host is one entry of a list.
type Host struct {
	Name  string // as ssh takes it: a name, an alias or an address, perhaps after "user@"
	Slots int    // 0 if not stated
	Port  int    // for ssh; 0 if not stated
}

// key is equal for entries of one host. Two ports of one address may be forwarded to two.
func (h Host) key() Host { return Host{Name: strings.ToLower(h.Name), Port: h.Port} }

// A lineParser appends the entries of a line.
type lineParser func(hosts []Host, line string) ([]Host, error)

// Read parses the file at path, which may be a pipe.
func Read(path string) ([]Host, error) { return read(path, parseLine) }

func read(path string, each lineParser) ([]Host, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	data, err := io.ReadAll(io.LimitReader(f, maxSize+1))
	if err != nil {
		return nil, err
	}
	hosts, err := parse(data, each)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return hosts, nil
}

// Parse returns the entries of a host file, from each line that is not blank or a comment.
func Parse(data []byte) ([]Host, error) { return parse(data, parseLine) }

func parse(data []byte, each lineParser) ([]Host, error) {
	if len(data) > maxSize {
		return nil, fmt.Errorf("the file is over the limit of %d bytes", maxSize)
	}
	text, _, err := transform.String(utf.BOMOverride(transform.Nop), string(data))
	if err != nil {
		return nil, err
	}
	var hosts []Host
	number := 0
	for line := range strings.Lines(plainLines.Replace(strings.TrimSuffix(text, "\x1a"))) { // DOS's end mark
		number++
		line, _, _ = strings.Cut(line, "#")
		if line = strings.TrimSpace(line); line == "" {
			continue
		}
		if hosts, err = each(hosts, line); err != nil {
			return nil, fmt.Errorf("line %d: %.80q: %w", number, line, err)
		}
	}
	if len(hosts) == 0 {
		return nil, errors.New("no host is named")
	}
	return hosts, nil
}

// ParseList returns the entries of a list such as "a,b:4", with commas or white space between them.
func ParseList(list string) (hosts []Host, err error) {
	for _, word := range split(list, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		if word == "" {
			continue
		}
		if hosts, err = parseEntry(hosts, word); err != nil {
			return nil, fmt.Errorf("%.80q: %w", word, err)
		}
	}
	if len(hosts) == 0 {
		return nil, errors.New("no host is named")
	}
	return hosts, nil
}

// plainLines gives every line the same end, and drops the byte-order marks inside files that have been joined.
var plainLines = strings.NewReplacer("\ufeff", "", "\r\r\n", "\n", "\r\n", "\n", "\r", "\n")

var tightEquals = strings.NewReplacer(" = ", "=", " =", "=", "= ", "=")

func parseLine(hosts []Host, line string) ([]Host, error) {
	line = strings.Join(strings.Fields(line), " ")
	words, first := strings.Fields(tightEquals.Replace(line)), len(hosts)
	hosts, err := parseEntry(hosts, words[0])
	if err != nil {
		return nil, err
	}
	slots, port, most := hosts[first].Slots, hosts[first].Port, 0
	for _, word := range words[1:] {
		key, value, _ := strings.Cut(word, "=")
		twice, what := false, "slots are"
		switch strings.ToLower(key) {
		case "slots", "cpu", "count":
			twice = slots != 0
			slots, err = parseSlots(value)
		case "max_slots", "max-slots":
			twice = most != 0
			most, err = parseSlots(value)
		case "port":
			twice, what = port != 0, "port is"
			port, err = parsePort(value)
		default:
			err = fmt.Errorf("%.40q is not understood; want one host on a line, as NAME, NAME:4 or NAME slots=4 port=2222", word)
		}
		if twice {
			err = fmt.Errorf("the %s given twice", what)
		}
		if err != nil {
			return nil, err
		}
	}
	if most != 0 && most < slots {
		return nil, fmt.Errorf("%d slots are more than the maximum of %d", slots, most)
	}
	for i := first; i < len(hosts); i++ {
		hosts[i].Slots, hosts[i].Port = cmp.Or(slots, most), port
	}
	return hosts, nil
}

// parseEntry appends the hosts of [USER@]NAME[:SLOTS] or ssh://[USER@]NAME[:PORT[:SLOTS]]. NAME may have ranges. An IPv6
// address needs brackets if a number follows.
func parseEntry(hosts []Host, word string) (_ []Host, err error) {
	word, isURI := strings.CutPrefix(word, "ssh://")
	at := strings.LastIndexByte(word, '@')
	user, name := word[:at+1], word[at+1:]
	var number string
	var stated bool
	if inner, after, ok := strings.Cut(name, "]"); ok && strings.HasPrefix(name, "[") && isIPv6(inner[1:]) {
		if number, stated = strings.CutPrefix(after, ":"); !stated && after != "" {
			return nil, errName
		}
		name = inner[1:]
	} else if !isIPv6(name) {
		name, number, stated = strings.Cut(name, ":")
	}
	var h Host
	if isURI && stated {
		var port string
		port, number, stated = strings.Cut(number, ":")
		h.Port, err = parsePort(port)
	}
	names := []string{name}
	if strings.ContainsAny(name, "[]") && err == nil {
		names, err = expand(name, MaxNames-len(hosts))
	}
	if stated && err == nil {
		h.Slots, err = parseSlots(number)
	}
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		switch h.Name = user + name; {
		case len(h.Name) > maxName:
			return nil, fmt.Errorf("the name is over the limit of %d bytes", maxName)
		case !isName(name) && !isIPv6(name), at >= 0 && !isName(strings.ReplaceAll(word[:at], "@", ".")):
			return nil, errName
		}
		hosts = append(hosts, h)
	}
	return hosts, nil
}

var errName = errors.New("want a host's name or address, made of letters, digits, dots, underscores and inner dashes")

func isName(name string) bool {
	return name != "" && name[0] != '-' && !strings.ContainsFunc(name, func(r rune) bool {
		return r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("._-+", r)
	})
}

func isIPv6(name string) bool {
	if strings.Count(name, ":") < 2 { // which spares most names the making of an error
		return false
	}
	addr, err := netip.ParseAddr(name)
	return err == nil && addr.Is6() && (addr.Zone() == "" || isName(addr.Zone()))
}

func parseSlots(text string) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 || n > maxSlots {
		return 0, fmt.Errorf("%.40q is not a number of slots from 1 to %d", text, maxSlots)
	}
	return n, nil
}

func parsePort(text string) (int, error) {
	n, err := strconv.ParseUint(text, 10, 16)
	if err != nil || n == 0 {
		return 0, fmt.Errorf("%.40q is not a port from 1 to 65535", text)
	}
	return int(n), nil
}

// Merge gives each host one entry, where it was first named. If any entry states slots or repeats a name, every
// host gets the sum of its entries, and a bare name counts as one slot.
func Merge(entries []Host) []Host {
	var hosts []Host
	index, counted := map[Host]int{}, false
	for _, e := range entries {
		i, seen := index[e.key()]
		if !seen {
			i = len(hosts)
			index[e.key()], hosts = i, append(hosts, Host{Name: e.Name, Port: e.Port})
		}
		hosts[i].Slots += max(e.Slots, 1)
		counted = counted || seen || e.Slots > 0
	}
	if !counted {
		return entries
	}
	return hosts
}

// Distinct drops the entries that repeat a name.
func Distinct(entries []Host) []Host {
	var hosts []Host
	seen := map[Host]bool{}
	for _, e := range entries {
		if key := e.key(); !seen[key] {
			seen[key], hosts = true, append(hosts, e)
		}
	}
	return hosts
}
