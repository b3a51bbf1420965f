package hostfile

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// MaxNames is the most names that a list with ranges may stand for.
const MaxNames = 1 << 20

var (
	errRanges = errors.New("want a list such as gpu[01-04,07],login, in which each range rises")
	// ErrTooMany is the error of a list that expands past MaxNames.
	ErrTooMany  = fmt.Errorf("more than %d nodes", MaxNames)
	errLongName = fmt.Errorf("a name of over %d bytes", maxName)
)

// Expand returns the names in a list as Slurm writes it, such as rack[1-2]n[01-04,07],login.
func Expand(list string) (names []string, err error) {
	for _, pattern := range split(list, func(r rune) bool { return r == ',' }) {
		more, err := expand(pattern, MaxNames-len(names))
		if err != nil {
			return nil, err
		}
		names = append(names, more...)
	}
	return names, nil
}

// split cuts a list at the separators that are outside brackets. It keeps empty words.
func split(list string, separates func(rune) bool) (words []string) {
	start, inside := 0, false
	for at, r := range list {
		if inside = r == '[' || inside && r != ']'; !inside && separates(r) {
			words, start = append(words, list[start:at]), at+len(string(r))
		}
	}
	return append(words, list[start:])
}

// A span is numbers that are padded to a width.
type span struct{ low, high, width int }

// A part of a pattern is plain text, and then the ranges in one pair of brackets.
type part struct {
	plain string
	spans []span
}

// expand counts a pattern's names before it makes any.
func expand(pattern string, most int) (names []string, err error) {
	var parts []part
	total := 1
	for rest, more := pattern, true; more; {
		var p part
		if p.plain, rest, more = strings.Cut(rest, "["); pattern == "" || strings.ContainsAny(p.plain, "] \t\r\n") {
			return nil, errRanges
		}
		if more {
			ranges, after, closed := strings.Cut(rest, "]")
			var count int
			if p.spans, count, err = parseRanges(ranges); err != nil || !closed {
				return nil, cmp.Or(err, errRanges)
			}
			rest, total = after, total*count
		}
		if parts = append(parts, p); total > most {
			return nil, ErrTooMany
		} else if len(parts) > maxName+1 {
			return nil, errLongName
		}
	}
	return complete(make([]string, 0, total), make([]byte, 0, maxName), parts)
}

// complete appends the names that start so. The last part has no ranges.
func complete(names []string, start []byte, parts []part) (_ []string, err error) {
	switch start = append(start, parts[0].plain...); {
	case len(start) > maxName:
		return nil, errLongName
	case len(parts) == 1:
		return append(names, string(start)), nil
	}
	for _, s := range parts[0].spans {
		for n := s.low; n <= s.high; n++ {
			if names, err = complete(names, fmt.Appendf(start, "%0*d", s.width, n), parts[1:]); err != nil {
				return nil, err
			}
		}
	}
	return names, nil
}

func parseRanges(text string) (spans []span, count int, err error) {
	for entry := range strings.SplitSeq(text, ",") {
		first, last, isRange := strings.Cut(entry, "-")
		if !isRange {
			last = first
		}
		low, lowErr := strconv.ParseUint(first, 10, 60)
		high, highErr := strconv.ParseUint(last, 10, 60)
		if lowErr != nil || highErr != nil || high < low {
			return nil, 0, errRanges
		}
		if count += int(high-low) + 1; count > MaxNames {
			return nil, 0, ErrTooMany
		}
		spans = append(spans, span{int(low), int(high), len(first)})
	}
	return spans, count, nil
}
