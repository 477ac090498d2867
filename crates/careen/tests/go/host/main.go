// A go-plugin host: host PLUGIN CONFIG NODE. It makes each call and prints each reply.
package main

import (
	"fmt"
	"log"
	"os"
	"os/exec"

	"careen.test/peers/drain"
	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

func main() {
	command, config, node := exec.Command(os.Args[1]), os.Args[2], os.Args[3]
	process := plugin.NewClient(&plugin.ClientConfig{
		HandshakeConfig:  drain.Handshake,
		Plugins:          plugin.PluginSet{"drain": &drain.Plugin{}},
		Cmd:              command,
		AllowedProtocols: []plugin.Protocol{plugin.ProtocolGRPC},
		Logger:           hclog.New(&hclog.LoggerOptions{Level: hclog.Info}),
	})
	connection, err := process.Client()
	check(err)
	check(connection.Ping())
	dispensed, err := connection.Dispense("drain")
	check(err)
	client := dispensed.(drain.Client)

	var info drain.Info
	check(client.Call("PluginInfo", "", &info))
	fmt.Println("PluginInfo", info.Name, info.Number == drain.JSON)
	calls := [][2]string{{"Init", config}, {"IsSupported"}, {"IsHealthy"}, {"IsDrainOk", node}, {"PreDrain", node}, {"PostDrain", node}}
	for _, call := range calls {
		var reply wrapperspb.BoolValue
		if err := client.Call(call[0], call[1], &reply); err != nil {
			fmt.Println(call[0], "failed:", status.Convert(err).Message())
		} else if call[0][:2] == "Is" {
			fmt.Println(call[0], reply.Value)
		} else {
			fmt.Println(call[0])
		}
	}
	process.Kill()
	fmt.Println(command.ProcessState)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
