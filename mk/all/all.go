// Package all registers every class that gogex has. No driver is loaded until its class is counted or opened.
//
//	import _ "github.com/gogex/gogex/mk/all"
package all

import (
	_ "github.com/gogex/gogex/cuda"
	_ "github.com/gogex/gogex/hip"
	_ "github.com/gogex/gogex/mk/cnrt"
	_ "github.com/gogex/gogex/mk/emu"
	_ "github.com/gogex/gogex/mk/opencl"
	_ "github.com/gogex/gogex/mk/xpu"
	_ "github.com/gogex/gogex/ze"
)
