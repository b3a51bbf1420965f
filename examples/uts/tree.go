package main

import (
	"crypto/sha1"
	"encoding/binary"
)

// A tree is one of UTS's binomial ones. Every node but the root has m children with probability q, and else none.
type tree struct {
	rootChildren int
	q            float64
	m            int
	seed         int
}

// A node's hash settles all that lies below it, so any rank can search it.
type node struct {
	Hash  [sha1.Size]byte
	Depth int32
}

func (t tree) root() node {
	var text [sha1.Size]byte
	binary.BigEndian.PutUint32(text[16:], uint32(t.seed))
	return node{Hash: sha1.Sum(text[:])}
}

func (t tree) children(n node) int {
	if n.Depth == 0 {
		return t.rootChildren
	}
	if draw := binary.BigEndian.Uint32(n.Hash[16:]) &^ (1 << 31); float64(draw)/(1<<31) < t.q {
		return t.m
	}
	return 0
}

func (n node) child(i int) node {
	var text [sha1.Size + 4]byte
	binary.BigEndian.PutUint32(text[copy(text[:], n.Hash[:]):], uint32(i))
	return node{sha1.Sum(text[:]), n.Depth + 1}
}
