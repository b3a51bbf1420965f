package mktest

func (c *check) pieces() {}
