package hostfile

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// spellings all give a two slots and b one.
var spellings = []string{
	"a slots=2\nb slots=1\n",
	"a:2\nb:1",
	"a:2\nb",
	"a\na\nb\n",
	"a\nb\nA\n",
	"a:1\nb\na slots=1\n",
	"# caf\xe9\n\n  a\tslots = 2  max_slots=8 # big\n\t\nb max-slots=1#small\n",
	"\ufeffa cpu=2\r\n\ufeffb\u00a0Slots=1\r\n\x1a",
	"a:2\rb:1\r",
	"\xff\xfea\x00:\x002\x00\r\x00\n\x00b\x00",
	"\xfe\xff\x00a\x00:\x002\x00\n\x00b",
}

var mistakes = map[string]string{
	"":                       "no host",
	"# a\n":                  "no host",
	"a\r\n\r\nb slots=x\r\n": `line 3: "b slots=x": "x" is not a number`,
	"a:0":                    "line 1",
	"a:":                     "line 1",
	"a:-1":                   "from 1 to",
	"a:99999999999999999999": "from 1 to",
	"a\nb c":                 "line 2",
	"a,b":                    "line 1",
	"a slot=2":               `"slot=2" is not understood`,
	"a:2 slots=2":            "twice",
	"a slots=4 max_slots=2":  "maximum of 2",
	"slots=2":                "want a host's name",
	"-v":                     "want a host's name",
	"-u@a":                   "want a host's name",
	"a;b":                    "want a host's name",
	"node[1-4":               "want a list",
	"node[]":                 "want a list",
	"node1-4]":               "want a list",
	"node[+1-4]":             "want a list",
	"node[1-[2]]":            "want a list",
	"[1-2];":                 "want a host's name",
	"x[1-9]\nn[1-1048570]":   "more than 1048576",
	"a port=0":               "not a port",
	"ssh://a:22 port=22":     "twice",
	"ssh://":                 "want a host's name",
	"[::1]4":                 "want a host's name",
	"a\x00\n":                "want a host's name",
	strings.Repeat("a", 256): "limit of 255",
}

func TestSpellingsAgree(t *testing.T) {
	for _, text := range spellings {
		entries, err := Parse([]byte(text))
		if got := Merge(entries); err != nil || !slices.Equal(got, []Host{{"a", 2, 0}, {"b", 1, 0}}) {
			t.Errorf("%q gives %v, %v", text, got, err)
		}
	}
}

func TestMistakes(t *testing.T) {
	for text, want := range mistakes {
		if hosts, err := Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, %v; want an error with %q", text, hosts, err, want)
		}
	}
}

func TestList(t *testing.T) {
	got, err := ParseList("a, me@b.example:4\t10.0.0.1:2,fd00::1:2\n[fd00::1]:2,me@[fe80::1%eth0],")
	want := []Host{{"a", 0, 0}, {"me@b.example", 4, 0}, {"10.0.0.1", 2, 0}, {"fd00::1:2", 0, 0}, {"fd00::1", 2, 0}, {"me@fe80::1%eth0", 0, 0}}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestRangesAndPorts(t *testing.T) {
	got, err := ParseList("me@r[1-2]n[09,11]:2 ssh://a ssh://me@a:2222:3,ssh://[fd00::1]:22,ssh://[8-9]x:1")
	want := []Host{
		{"me@r1n09", 2, 0}, {"me@r1n11", 2, 0}, {"me@r2n09", 2, 0}, {"me@r2n11", 2, 0},
		{"a", 0, 0}, {"me@a", 3, 2222}, {"fd00::1", 0, 22}, {"8x", 0, 1}, {"9x", 0, 1},
	}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestBareNamesStateNoSlots(t *testing.T) {
	want := []Host{{"a", 0, 0}, {"b", 0, 0}}
	if got := Merge(Distinct([]Host{{"a", 0, 0}, {"b", 0, 0}, {"A", 0, 0}})); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

// FuzzHostFile checks that what is accepted is safe to give to ssh, and means the same when written out again.
func FuzzHostFile(f *testing.F) {
	for _, text := range spellings {
		f.Add([]byte(text))
	}
	for text := range mistakes {
		f.Add([]byte(text))
	}
	f.Add([]byte("me@[fe80::1%eth0]:2\nfd00::1 slots=3\nn[1-3] port=2\nssh://a:2:3"))
	f.Fuzz(func(t *testing.T, data []byte) {
		listed, _ := ParseList(string(data))
		hosts, err := Parse(data)
		if err != nil && !strings.HasPrefix(err.Error(), "line ") && !strings.Contains(err.Error(), "no host") {
			t.Fatalf("the error gives no line: %v", err)
		}
		if hosts = append(hosts, listed...); len(hosts) == 0 {
			return
		}
		var text []byte
		for _, h := range hosts {
			if h.Name == "" || h.Name[0] == '-' || strings.ContainsAny(h.Name, " \t\r\n\x00'\"`$\\;&|<>(){}[]*?!#,=") {
				t.Fatalf("accepted the name %q", h.Name)
			}
			if text = append(text, h.Name...); h.Slots != 0 {
				text = fmt.Appendf(text, " slots=%d", h.Slots)
			}
			if h.Port != 0 {
				text = fmt.Appendf(text, " port=%d", h.Port)
			}
			text = append(text, "\r\n"...)
		}
		if again, err := Parse(text); err != nil || !slices.Equal(again, hosts) {
			t.Fatalf("%v, written as %q, gives %v, %v", hosts, text, again, err)
		}
		if merged, distinct := Merge(hosts), Distinct(hosts); len(merged) != len(distinct) {
			t.Fatalf("%v merges to %v, but its distinct hosts are %v", hosts, merged, distinct)
		}
	})
}
