// Prints what Go's own resolver finds for a host, and for a MongoDB cluster.
package main

import (
	"fmt"
	"net"
	"os"
	"sort"
)

func main() {
	net.DefaultResolver.PreferGo = true
	addresses, _ := net.LookupHost(os.Args[1])
	sort.Strings(addresses)
	_, services, _ := net.LookupSRV("mongodb", "tcp", os.Args[2])
	texts, _ := net.LookupTXT(os.Args[2])
	fmt.Println(addresses, len(services), texts)
}
