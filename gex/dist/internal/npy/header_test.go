package npy

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func file(dict string) []byte {
	return append(append(binary.LittleEndian.AppendUint32([]byte(magic+"\x02\x00"), uint32(len(dict))), dict...), make([]byte, 96)...)
}

var headers = map[string]string{
	`{'descr': '<f8', 'fortran_order': False, 'shape': (4, 3), }    ` + "\n": "{float64 false false [4 3]}",
	`{"shape":(12,),"fortran_order":True,"descr":">c8"}`:                     "{complex64 true true [12]}",
	`{'descr': '|b1', 'fortran_order': False, 'shape': (4L, 3L)}`:            "{bool false false [4 3]}",
	`{'descr': '=u2', 'fortran_order': False, 'shape': ()}`:                  "{uint16 false false []}",

	`{'descr': '<f8', 'fortran_order': False, 'shape': (13,)}`:                      "cut short",
	`{'descr': '<f8', 'fortran_order': False, 'shape': (4294967296, 4294967296)}`:   "too large",
	`{'descr': '<f8', 'fortran_order': False, 'shape': (99999999999999999999999,)}`: "damaged",
	`{'descr': '<f8', 'fortran_order': False, 'shape': (-1,)}`:                      "damaged",
	`{'descr': '<f8', 'fortran_order': False, 'shape': (4 3)}`:                      "damaged",
	`{'descr': '<f8', 'fortran_order': 1, 'shape': (1,)}`:                           "damaged",
	`{'descr': '<f8', 'shape': (1,)}`:                                               "damaged",
	`{'descr': '<f8', 'fortran_order': False, 'shape': (1,), 'scale': 2}`:           "damaged",
	`{'descr': '<f8', 'fortran_order': False, 'shape': (1,)`:                        "damaged",
	`{'descr': '<f16', 'fortran_order': False, 'shape': (1,)}`:                      "'<f16'",
	`{'descr': '<M8[s]', 'fortran_order': False, 'shape': (1,)}`:                    "'<M8[s]'",
	strings.Repeat(" ", maxDict+1):                                                  "the limit is 65536",
}

func read(data []byte) (Header, error) { return ReadHeader(bytes.NewReader(data), int64(len(data))) }

func TestHeaders(t *testing.T) {
	for dict, want := range headers {
		h, err := read(file(dict))
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprintf("{%v %v %v %v}", h.Type, h.BigEndian, h.Fortran, h.Shape)
		}
		if !strings.Contains(got, want) {
			t.Errorf("%.100s: got %s, want %s", dict, got, want)
		}
	}
}

func TestBoolsBecomeZeroOrOne(t *testing.T) {
	data := []byte{0, 1, 2, 255}
	if (Header{Type: Type{'b', 1}}).ToNative(data); !bytes.Equal(data, []byte{0, 1, 1, 1}) {
		t.Errorf("got %v", data)
	}
}

// What is accepted fits its file, and is read again from the header that would be written for it.
func FuzzHeader(f *testing.F) {
	for dict := range headers {
		if len(dict) < maxDict {
			f.Add(file(dict))
		}
	}
	f.Add([]byte(magic + "\x04\x00\x00\x00"))
	f.Add([]byte(magic + "\x03\x00\xff\xff\xff\xff"))
	f.Add(Header{Type: Float16, Shape: []int{0, 7}}.Encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		h, err := read(data)
		if err != nil || len(h.Shape) > 64 {
			return
		}
		h.BigEndian, h.Fortran = false, false
		encoded := h.Encode()
		if again, err := read(append(encoded, data...)); err != nil || !reflect.DeepEqual(again, h) || len(encoded)%alignment != 0 {
			t.Errorf("%+v was written as %q, and read as %+v, %v", h, encoded, again, err)
		}
	})
}

func TestCountlessAxesGiveAShortError(t *testing.T) {
	file := Header{Type: Float16, Shape: slices.Repeat([]int{1}, 20000)}.Encode()
	_, err := ReadHeader(bytes.NewReader(file), int64(len(file)+2))
	if want := "the file has 20000 axes, and the limit is 64"; err == nil || err.Error() != want {
		t.Errorf("got %v, want %s", err, want)
	}
}
