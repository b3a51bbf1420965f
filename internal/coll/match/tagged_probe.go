package match

// Probe returns the message that a receive would take now, if there is one, or the error with which it would end.
func (t *Tagged) Probe(from, tag int) (e Envelope, found bool, err error) {
	t.p.mu.Lock()
	defer t.p.mu.Unlock()
	return t.probe(from, tag)
}

func (t *Tagged) probe(from, tag int) (e Envelope, found bool, err error) {
	if t.closing != nil {
		return Envelope{Source: Any, Tag: Any}, false, t.closing
	}
	if l := t.unexpected.first(pattern{from, tag}); l != nil {
		return l.Envelope, true, nil
	}
	if e, found = t.seen(from, tag); found {
		return e, true, nil
	}
	e = Envelope{Tag: Any}
	if e.Source, err = t.hopeless(from); err == nil {
		t.ask(from, tag)
	}
	return e, false, err
}

func (t *Tagged) startProbe(r *Receive) {
	e, found, err := t.probe(r.From, r.Tag)
	if r.Got = e; found || err != nil {
		r.end(err)
	} else {
		t.probes.add(pattern{r.From, r.Tag}, &r.link[0], r, r.serial)
	}
}

// answerProbes ends all that wait with a pattern.
func (t *Tagged) answerProbes(p pattern, e *Envelope) {
	for r := t.probes.first(p); r != nil; r = t.probes.first(p) {
		t.dequeueReceive(r)
		r.Got = *e
		r.end(nil)
	}
}

// Unreceived returns how many messages wait for a receive, and the oldest.
func (t *Tagged) Unreceived() (n int, oldest Envelope) {
	t.p.mu.Lock()
	defer t.p.mu.Unlock()
	return t.unreceived()
}

func (t *Tagged) unreceived() (n int, oldest Envelope) {
	if in := t.unexpected.find(pattern{Any, Any}); in != nil {
		return in.len, in.first.item.Envelope
	}
	return 0, oldest
}
