// Package crashtest runs the daemon's storage on a simulated disk, fails its calls
// and cuts its power, and compares what comes back with what was acknowledged.
// It holds only tests.
package crashtest
