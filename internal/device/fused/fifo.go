package fused

import "github.com/gogex/gogex/internal/sys/raw"

// record returns the room at this end's position, in the FIFO from one member to another.
func (b *block) record(from, to, n int) (signature *Signature, piece []byte, end uint64) {
	room := b.Memory.Workspaces[from][fifosAt+(to*pairChannels+b.channel)*fifoStride+int(b.state.position%fifoBytes):]
	return (*Signature)(raw.Data(room)), room[recordAlign:][:n], b.state.position + uint64(recordAlign+raw.RoundUp(n, recordAlign))
}

// advance moves this end of the FIFO, and tells the other.
func (b *block) advance(other *channelState, position uint64) {
	b.state.position = position
	other.other.Store(position)
	b.Host.Wake(b.peer)
}

// send writes at least one record, so that an empty message has a signature too.
func (b *block) send(at, bytes int) bool {
	for first := true; first || bytes > 0; first = false {
		n := min(bytes, PieceBytes)
		signature, piece, end := b.record(b.rank, b.peer, n)
		if end > fifoBytes && !b.await(b.peer, &b.state.other, end-fifoBytes) {
			return false
		}
		*signature = b.Signature
		copy(piece, b.Memory.Src[at:])
		b.advance(&b.header(b.peer).recvs[b.rank][b.channel], end)
		at, bytes = at+n, bytes-n
	}
	return b.Block <= PieceBytes || b.await(b.peer, &b.state.other, b.state.position)
}

func (b *block) recv(at, bytes int) bool {
	for first := true; first || bytes > 0; first = false {
		n := min(bytes, PieceBytes)
		signature, piece, end := b.record(b.peer, b.rank, n)
		// Not up to end: a message that differs may be shorter.
		if !b.await(b.peer, &b.state.other, b.state.position+1) || first && !b.agrees(b.peer, *signature) {
			return false
		}
		copy(b.Memory.Dst[at:], piece)
		b.advance(&b.header(b.peer).sends[b.rank][b.channel], end)
		at, bytes = at+n, bytes-n
	}
	return true
}
