// Package adapter tests whole jobs on an RDMA adapter, and on hosts where it is missing or out of order.
package adapter
