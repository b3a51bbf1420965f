package simd

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/fips140"

	"github.com/gogex/gogex/internal/sys/raw"
)

// TagSize is how many bytes sealing adds to a text.
const TagSize = 16

// A Text is one message of a batch. The longer of Dst and Src is the sealed form, which ends with the tag. They begin at
// the same byte or do not overlap.
type Text struct {
	Dst, Src []byte
	Header   []byte // authenticated, and not encrypted
	Nonce    [12]byte
	Genuine  bool // set by Open
}

// GCM is AES-128-GCM under one key. It gives the bytes of crypto/cipher, which it uses in FIPS mode and where the
// processor lacks VAES and VPCLMULQDQ. Calls do not overlap.
type GCM struct {
	level    *gcmLevel
	schedule *gcmSchedule

	standard cipher.AEAD // if there is no level
	nonce    [12]byte    // so that a batch may be on the stack
}

// gcmLevel is an instruction set for which there are kernels.
type gcmLevel struct {
	name        string
	vectorBytes int
}

// mostPowers is the blocks in four of the widest vectors, and the block of lengths.
const mostPowers = 17 //nolint:unused // gcm_amd64.s reads it through go_asm.h

// gcmSchedule is what the kernels derive from a key.
//
//nolint:unused // only they use its fields
type gcmSchedule struct {
	// The hash key's powers, from mostPowers down to 1, and then padding for the rest of a vector.
	powers [mostPowers + 3][2]uint64
	// For Karatsuba's method, the sum of each power's halves.
	sums   [mostPowers + 3][2]uint64
	rounds [11][2]uint64
}

// NewGCM fails only where the standard library refuses GCM with nonces of the caller's choice.
func NewGCM(key *[16]byte) (*GCM, error) {
	if levels := gcmLevels(); len(levels) > 0 && !fips140.Enabled() {
		return levels[0].newGCM(key), nil
	}
	return standardGCM(key)
}

func standardGCM(key *[16]byte) (*GCM, error) {
	block, err := aes.NewCipher(key[:])
	if err != nil {
		return nil, err
	}
	standard, err := cipher.NewGCM(block)
	return &GCM{standard: standard}, err
}

func (l *gcmLevel) newGCM(key *[16]byte) *GCM {
	g := &GCM{level: l, schedule: new(gcmSchedule)}
	gcmExpand(g.schedule, key)
	return g
}

// Seal encrypts each text. It reads each byte of Src once, so Dst is genuine even if Src changes meanwhile.
func (g *GCM) Seal(texts []Text) {
	for i := range texts {
		checkText(texts[i].Src, texts[i].Dst)
	}
	if g.level != nil {
		g.level.seal(g.schedule, texts)
		return
	}
	for i := range texts {
		t := &texts[i]
		g.nonce = t.Nonce
		g.standard.Seal(t.Dst[:0], g.nonce[:], t.Src, t.Header)
	}
}

// Open decrypts each text, and says whether it is Genuine. If not, its Dst is zeroed.
func (g *GCM) Open(texts []Text) {
	for i := range texts {
		checkText(texts[i].Dst, texts[i].Src)
	}
	if g.level != nil {
		g.level.open(g.schedule, texts)
	}
	for i := range texts {
		t := &texts[i]
		if g.level == nil {
			g.nonce = t.Nonce
			_, err := g.standard.Open(t.Dst[:0], g.nonce[:], t.Src, t.Header)
			t.Genuine = err == nil
		}
		if !t.Genuine {
			clear(t.Dst)
		}
	}
}

func checkText(plain, sealed []byte) {
	if len(sealed) != len(plain)+TagSize || raw.Data(plain) != raw.Data(sealed) && raw.Overlap(plain, sealed) {
		panic("simd: a text's two forms have the wrong lengths, or overlap")
	}
}
