// Package npy reads and writes the header of NumPy's .npy format, for arrays of bools and numbers.
//
//	| \x93NUMPY | major | minor | length: 2 bytes in version 1, else 4 | a Python dict, spaces and \n | the elements |
//
// It assumes a little-endian machine, as the whole runtime does.
package npy

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	magic     = "\x93NUMPY"
	alignment = 64       // of the first element
	maxDict   = 64 << 10 // that of an array of numbers has under 2 KiB
	maxAxes   = 64       // which keeps errors that show a shape short
)

// A Type is that of an element, without its byte order.
type Type struct {
	kind byte // one of biufc
	size int
}

// Float16 is a type that Go lacks.
var Float16 = Type{'f', 2}

// TypeOf returns NumPy's type for one of Go's, if it has one.
func TypeOf(t reflect.Type) (Type, bool) {
	var kind byte
	switch zero := reflect.Zero(t); {
	case t.Kind() == reflect.Bool:
		kind = 'b'
	case zero.CanInt():
		kind = 'i'
	case zero.CanUint():
		kind = 'u'
	case zero.CanFloat():
		kind = 'f'
	case zero.CanComplex():
		kind = 'c'
	}
	return Type{kind, int(t.Size())}, kind != 0
}

// Size returns that of an element, in bytes.
func (t Type) Size() int { return t.size }

// String returns the name that both NumPy and Go give the type.
func (t Type) String() string {
	if t.kind == 'b' {
		return "bool"
	}
	return fmt.Sprint(map[byte]string{'i': "int", 'u': "uint", 'f': "float", 'c': "complex"}[t.kind], 8*t.size)
}

// A Header describes the elements that follow it.
type Header struct {
	Type      Type
	BigEndian bool
	Fortran   bool // the first index varies fastest
	Shape     []int
}

// Encode returns the header of a little-endian file in C order, in version 1.0.
func (h Header) Encode() []byte {
	order := '<'
	if h.Type.size == 1 {
		order = '|'
	}
	shape := strings.ReplaceAll(strings.Trim(fmt.Sprint(h.Shape), "[]"), " ", ", ")
	if len(h.Shape) == 1 {
		shape += ","
	}
	dict := fmt.Sprintf("{'descr': '%c%c%d', 'fortran_order': False, 'shape': (%s), }", order, h.Type.kind, h.Type.size, shape)
	dict += strings.Repeat(" ", alignment-1-(len(magic)+4+len(dict))%alignment) + "\n"
	return append(binary.LittleEndian.AppendUint16([]byte(magic+"\x01\x00"), uint16(len(dict))), dict...)
}

// ReadHeader reads one of version 1.0 to 3.0, and checks it against the size of the whole file. Bytes may follow the
// elements, since NumPy can save several arrays to one file.
func ReadHeader(r io.Reader, size int64) (Header, error) {
	var start [len(magic) + 6]byte
	n, err := io.ReadFull(r, start[:len(magic)+4])
	switch got := string(start[:min(n, len(magic))]); {
	case strings.HasPrefix(got, "PK"):
		return Header{}, errors.New("it is a zip archive such as an .npz file, and no .npy file; unzip it, or write it with numpy.save")
	case !strings.HasPrefix(magic, got):
		return Header{}, fmt.Errorf("it is no .npy file: it starts with %q, and not with %q", got, magic)
	case err != nil:
		return Header{}, inHeader(err, size)
	}
	if major, minor := start[len(magic)], start[len(magic)+1]; major < 1 || major > 3 || minor != 0 {
		return Header{}, fmt.Errorf("%w: the file has version %d.%d of the .npy format, and not 1.0, 2.0 or 3.0", errors.ErrUnsupported, major, minor)
	} else if major > 1 {
		if _, err := io.ReadFull(r, start[n:]); err != nil {
			return Header{}, inHeader(err, size)
		}
		n = len(start)
	}
	length := binary.LittleEndian.Uint32(start[len(magic)+2:])
	if length > maxDict {
		return Header{}, fmt.Errorf("the file's header has %d bytes, and the limit is %d", length, maxDict)
	}
	dict := make([]byte, length)
	if _, err := io.ReadFull(r, dict); err != nil {
		return Header{}, inHeader(err, size)
	}
	h, err := parse(string(dict))
	if err != nil {
		return Header{}, err
	}
	return h, h.fits(size - int64(n+len(dict)))
}

func inHeader(err error, size int64) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("the file is cut short: it ends in its header, after %d bytes", size)
	}
	return err
}

// fits returns an error unless so many bytes hold the elements.
func (h Header) fits(have int64) error {
	if slices.Contains(h.Shape, 0) {
		return nil
	}
	need := int64(h.Type.size)
	for _, n := range h.Shape {
		if need > math.MaxInt64/int64(n) {
			return fmt.Errorf("the file's shape %v is too large for any file", h.Shape)
		}
		need *= int64(n)
	}
	if have < need {
		return fmt.Errorf("the file is cut short: %v of %v takes %d bytes, and %d follow the header", h.Shape, h.Type, need, have)
	}
	return nil
}

var (
	// An entry's value is a string, a word or a tuple of numbers.
	entry   = regexp.MustCompile(`^\s*['"](\w+)['"]\s*:\s*('[^']*'|"[^"]*"|\w+|\([^()]*\))\s*(,|$)`)
	records = regexp.MustCompile(`['"]descr['"]\s*:\s*\[`)
	descr   = regexp.MustCompile(`^['"]([<>|=]?)(b1|[iu][1248]|f[248]|c8|c16)['"]$`)
	tuple   = regexp.MustCompile(`^\((\s*\d+L?\s*,)*(\s*\d+L?)?\s*\)$`) // Python 2 may write an L
	digits  = regexp.MustCompile(`\d+`)
)

func parse(dict string) (h Header, err error) {
	dict = strings.TrimSpace(dict)
	if records.MatchString(dict) {
		return h, fmt.Errorf("%w: the file holds records; save each field as an array of its own", errors.ErrUnsupported)
	}
	damaged := fmt.Errorf("the file's header is damaged: %.200q is no dict of descr, fortran_order and shape", dict)
	rest, opens := strings.CutPrefix(dict, "{")
	rest, closes := strings.CutSuffix(rest, "}")
	values := map[string]string{}
	for m := entry.FindStringSubmatch(rest); m != nil; m = entry.FindStringSubmatch(rest) {
		values[m[1]], rest = m[2], rest[len(m[0]):]
	}
	h.Fortran = values["fortran_order"] == "True"
	if !opens || !closes || strings.TrimSpace(rest) != "" || len(values) != 3 || values["descr"] == "" ||
		!h.Fortran && values["fortran_order"] != "False" || !tuple.MatchString(values["shape"]) {
		return h, damaged
	}
	for _, number := range digits.FindAllString(values["shape"], -1) {
		n, err := strconv.Atoi(number)
		if err != nil {
			return h, damaged
		}
		h.Shape = append(h.Shape, n)
	}
	if len(h.Shape) > maxAxes {
		return h, fmt.Errorf("the file has %d axes, and the limit is %d", len(h.Shape), maxAxes)
	}
	m := descr.FindStringSubmatch(values["descr"])
	if m == nil {
		return h, fmt.Errorf("%w: the file's type is %.50s, which is no bool or number of Go's", errors.ErrUnsupported, values["descr"])
	}
	h.Type.kind, h.BigEndian = m[2][0], m[1] == ">"
	h.Type.size, err = strconv.Atoi(m[2][1:])
	return h, err
}

// ToNative makes whole elements of the file those of this machine. Go needs each bool to be 0 or 1, which NumPy does not.
func (h Header) ToNative(data []byte) {
	word := h.Type.size
	switch h.Type.kind {
	case 'b':
		for i, b := range data {
			data[i] = min(b, 1)
		}
	case 'c':
		word /= 2
	}
	for i := 0; h.BigEndian && i < len(data); i += word {
		slices.Reverse(data[i : i+word])
	}
}
