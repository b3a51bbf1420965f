// All kernels. Package kernels joins these files for compilers that have no files to include.
#include "dialect.h"
#include "numbers.h"
#include "folds.h"
#include "reduce.h"
#include "order.h"
#include "copy.h"
