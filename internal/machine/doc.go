// Package machine says whether this machine can be a node, and removes a node from it.
//
// Every fault is reported at once, with its remedy. Reset removes only what Proa made, and never
// deletes through a mount. Only Reset exists on other systems than Linux.
package machine
