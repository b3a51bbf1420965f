// All kernels. Package kernels joins these files for compilers that have no files to include.
#include "dialect.h"
#include "numbers.h"
#include "folds.h"
#include "reduce.h"
#include "order.h"
#include "copy.h"
#include "pieces.h"
#ifndef GOGEX_OPENCL
#include "words.h"
#include "fused_layout.h"
#include "fused_fold.h"
#include "fused_block.h"
#include "fused.h"
#include "fused_parts.h"
#include "fused_group.h"
#endif
