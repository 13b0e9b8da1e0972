// Package clustertest holds only tests. They run several hosts in one process, with
// nothing mounted, over one store whose requests fail, stall and lose their replies.
package clustertest
