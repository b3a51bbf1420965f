package hostfile

import (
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

// expand counts a pattern's names before it makes any.
func expand(pattern string, most int) ([]string, error) {
	plain, rest, more := strings.Cut(pattern, "[")
	if pattern == "" || strings.ContainsAny(plain, "] \t\n") {
		return nil, errRanges
	}
	if !more {
		if most < 1 {
			return nil, ErrTooMany
		}
		return []string{plain}, nil
	}
	ranges, rest, closed := strings.Cut(rest, "]")
	spans, count, err := parseRanges(ranges)
	switch {
	case !closed:
		return nil, errRanges
	case err != nil:
		return nil, err
	case count > most:
		return nil, ErrTooMany
	case strings.Count(rest, "[") >= maxName:
		return nil, errLongName
	}
	ends := []string{""}
	if rest != "" {
		if ends, err = expand(rest, most/count); err != nil {
			return nil, err
		}
	}
	names := make([]string, 0, count*len(ends))
	for _, s := range spans {
		for n := s.low; n <= s.high; n++ {
			for _, end := range ends {
				name := fmt.Sprintf("%s%0*d%s", plain, s.width, n, end)
				if len(name) > maxName {
					return nil, errLongName
				}
				names = append(names, name)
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
