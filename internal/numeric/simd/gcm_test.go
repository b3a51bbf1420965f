package simd

import (
	"bytes"
	"crypto/fips140"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gogex/gogex/internal/testing/testenv"
)

type gcmMaker func(key *[16]byte) *GCM

func mustStandard(key *[16]byte) *GCM {
	g, err := standardGCM(key)
	if err != nil {
		panic(err)
	}
	return g
}

// eachGCM runs a subtest for the standard library, and for each level that this processor has.
func eachGCM[T interface{ Run(string, func(T)) bool }](t T, test func(t T, newGCM gcmMaker)) {
	t.Run("standard", func(t T) { test(t, mustStandard) })
	for _, l := range gcmLevels() {
		t.Run(l.name, func(t T) { test(t, l.newGCM) })
	}
}

func randomBytes(r *rand.ChaCha8, n int) []byte {
	b := make([]byte, n)
	_, _ = r.Read(b)
	return b
}

// sealedByLibrary does not go through the code under test.
func sealedByLibrary(key *[16]byte, t Text) []byte {
	return mustStandard(key).standard.Seal(nil, t.Nonce[:], t.Src, t.Header)
}

// Each buffer touches a page that faults, at its end or its start, and the byte on its other side is watched.
func TestGCMAtEveryLength(t *testing.T) {
	const most, fill = 2048, 0xa5
	regions := [3][]byte{guarded(t, 2*most), guarded(t, 2*most), guarded(t, 2*most)}
	eachGCM(t, func(t *testing.T, newGCM gcmMaker) {
		r := rand.NewChaCha8([32]byte{1})
		for i := range 2 * (most + 1) {
			n, at := i/2, placement{atEnd: i%2 == 0}
			place := func(region, bytes int) []byte {
				return regions[region][at.start(regions[region], Uint8, bytes):][:bytes]
			}
			key, nonce := (*[16]byte)(randomBytes(r, 16)), [12]byte(randomBytes(r, 12))
			g, plain, header := newGCM(key), randomBytes(r, n), place(2, i%151)
			_, _ = r.Read(header)
			want := sealedByLibrary(key, Text{Src: plain, Header: header, Nonce: nonce})
			check := func(what string, run func([]Text), from int, input []byte, to int, want []byte) bool {
				for _, region := range regions[:2] {
					copy(region, bytes.Repeat([]byte{fill}, len(region)))
				}
				texts := []Text{{Dst: place(to, len(want)), Src: place(from, len(input)), Header: header, Nonce: nonce}}
				expected := bytes.Clone(regions[to])
				if from == to {
					whole := place(to, n+TagSize)
					texts[0].Dst, texts[0].Src = whole[:len(want)], whole[:len(input)]
					copy(expected[at.start(expected, Uint8, len(whole)):], append(want[:len(want):len(want)], input[min(len(want), len(input)):]...))
				} else {
					copy(expected[at.start(expected, Uint8, len(want)):], want)
				}
				copy(texts[0].Src, input)
				if run(texts); !bytes.Equal(regions[to], expected) {
					t.Fatalf("%s %d bytes with a header of %d, at %+v: wrong bytes in or around the result", what, n, len(header), at)
				}
				return texts[0].Genuine
			}
			check("sealing", g.Seal, 0, plain, 1, want)
			check("sealing in place", g.Seal, 0, plain, 0, want)
			if !check("opening", g.Open, 0, want, 1, plain) || !check("opening in place", g.Open, 0, want, 0, plain) {
				t.Fatalf("%d genuine bytes were refused", n)
			}
		}
	})
}

// A forged text spoils only itself.
func TestGCMBatchesOfMixedLengths(t *testing.T) {
	eachGCM(t, func(t *testing.T, newGCM gcmMaker) {
		source := rand.NewChaCha8([32]byte{2})
		r := rand.New(source)
		for count := range 70 {
			key := (*[16]byte)(randomBytes(source, 16))
			g, texts := newGCM(key), make([]Text, count)
			for i := range texts {
				n := r.IntN(1 << r.IntN(15)) // past 4 KiB, where the counter carries into its second byte
				texts[i] = Text{Dst: make([]byte, n+TagSize), Src: randomBytes(source, n), Header: randomBytes(source, r.IntN(70))}
				_, _ = source.Read(texts[i].Nonce[:])
			}
			g.Seal(texts)
			back, forged := make([]Text, count), make([]bool, count)
			for i, text := range texts {
				if !bytes.Equal(text.Dst, sealedByLibrary(key, text)) {
					t.Fatalf("text %d of %d, of %d bytes, is sealed wrongly", i, count, len(text.Src))
				}
				if forged[i] = r.IntN(4) == 0; forged[i] {
					text.Dst[r.IntN(len(text.Dst))]++
					clear(text.Src)
				}
				back[i] = Text{Dst: randomBytes(source, len(text.Src)), Src: text.Dst, Header: text.Header, Nonce: text.Nonce, Genuine: forged[i]}
			}
			g.Open(back)
			for i, text := range back {
				if text.Genuine == forged[i] || !bytes.Equal(text.Dst, texts[i].Src) {
					t.Fatalf("text %d of %d, forged: %v, is opened wrongly, genuine: %v", i, count, forged[i], text.Genuine)
				}
			}
		}
	})
}

func TestGCMRejectsEveryFlippedBit(t *testing.T) {
	eachGCM(t, func(t *testing.T, newGCM gcmMaker) {
		r := rand.NewChaCha8([32]byte{3})
		g := newGCM((*[16]byte)(randomBytes(r, 16)))
		for _, n := range []int{0, 1, 15, 16, 63, 64, 127, 128, 255, 256, 511, 1400} {
			texts := []Text{{Dst: make([]byte, n+TagSize), Src: randomBytes(r, n), Header: randomBytes(r, 48+n%23)}}
			g.Seal(texts)
			text := &texts[0]
			text.Dst, text.Src = text.Src, text.Dst
			for name, part := range map[string][]byte{"text or tag": text.Src, "header": text.Header, "nonce": text.Nonce[:]} {
				for bit := range 8 * len(part) {
					part[bit/8] ^= 1 << (bit % 8)
					if g.Open(texts); text.Genuine || bytes.Count(text.Dst, []byte{0}) != n {
						t.Fatalf("%d bytes were opened with bit %d of the %s flipped", n, bit, name)
					}
					part[bit/8] ^= 1 << (bit % 8)
				}
			}
			if g.Open(texts); !text.Genuine {
				t.Fatalf("%d genuine bytes were refused", n)
			}
		}
	})
}

// nistCases returns those of a file of NIST's validation program that have a nonce of 96 bits and a whole tag.
func nistCases(t *testing.T, name string) (cases []map[string][]byte) {
	file, err := os.ReadFile(filepath.Join("/usr/lib/python3/dist-packages/cryptography_vectors/ciphers/AES/GCM", name))
	if err != nil {
		testenv.Missing(t, "NIST's vectors", "install python3-cryptography-vectors")
	}
	for _, text := range strings.Split(string(file), "Count = ")[1:] {
		c := map[string][]byte{}
		for line := range strings.Lines(text) {
			field, value, _ := strings.Cut(line, "=")
			c[strings.TrimSpace(field)], _ = hex.DecodeString(strings.TrimSpace(value))
		}
		if len(c["IV"]) == 12 && len(c["Tag"]) == TagSize {
			cases = append(cases, c)
		}
	}
	if len(cases) != 375 {
		t.Fatalf("%s has %d cases, want 375", name, len(cases))
	}
	return cases
}

func TestGCMOnNISTsVectors(t *testing.T) {
	testenv.Linux(t)
	cases := append(nistCases(t, "gcmEncryptExtIV128.rsp"), nistCases(t, "gcmDecrypt128.rsp")...)
	eachGCM(t, func(t *testing.T, newGCM gcmMaker) {
		for i, c := range cases {
			_, forged := c["FAIL"]
			g, sealed := newGCM((*[16]byte)(c["Key"])), append(bytes.Clone(c["CT"]), c["Tag"]...)
			texts := []Text{{Dst: make([]byte, len(c["CT"])), Src: sealed, Header: c["AAD"], Nonce: [12]byte(c["IV"])}}
			if g.Open(texts); texts[0].Genuine == forged || !forged && !bytes.Equal(texts[0].Dst, c["PT"]) {
				t.Fatalf("case %d opens as %x, genuine: %v", i, texts[0].Dst, texts[0].Genuine)
			}
			texts[0].Dst, texts[0].Src = make([]byte, len(sealed)), texts[0].Dst
			if g.Seal(texts); !forged && !bytes.Equal(texts[0].Dst, sealed) {
				t.Fatalf("case %d is sealed as %x, want %x", i, texts[0].Dst, sealed)
			}
		}
	})
}

func BenchmarkGCM(b *testing.B) {
	eachGCM(b, func(b *testing.B, newGCM gcmMaker) {
		g := newGCM(new([16]byte))
		for _, shape := range [][2]int{{1, 64}, {44, 1400}, {1, 16 << 10}} {
			texts := make([]Text, shape[0])
			for i := range texts {
				texts[i] = Text{Dst: make([]byte, shape[1]+TagSize), Src: make([]byte, shape[1]), Header: make([]byte, 48)}
			}
			b.Run(fmt.Sprintf("%dx%d", shape[0], shape[1]), func(b *testing.B) {
				b.SetBytes(int64(shape[0] * shape[1]))
				for b.Loop() {
					g.Seal(texts)
				}
			})
		}
	})
}

func TestFIPSModeUsesTheStandardLibrary(t *testing.T) {
	g, err := NewGCM(new([16]byte))
	if want := len(gcmLevels()) > 0 && !fips140.Enabled(); err != nil || (g.level != nil) != want {
		t.Fatalf("vectors: %v, want %v; error: %v", g.level != nil, want, err)
	}
	if g.level != nil {
		cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), "GODEBUG=fips140=on")
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("in FIPS mode: %v\n%s", err, out)
		}
	}
}
