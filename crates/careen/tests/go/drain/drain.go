// Package drain is the DrainService protocol as go-plugin sees it. It shares nothing with careen.
//
// Protobuf's well-known types stand in for generated ones: they have the same bytes on the wire.
package drain

import (
	"context"

	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/typepb"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

const service = "api.plugins.proto.v1.DrainService"

// The values of ConfigFormat.
const (
	YAML int32 = 1
	JSON int32 = 2
)

// Info is PluginInfoResponse: Name is the id, and Number the config format.
type Info = typepb.EnumValue

// Handshake is what every DrainService host and plugin agree on.
var Handshake = plugin.HandshakeConfig{
	MagicCookieKey:   "NODEDRAIN_PLUGIN",
	MagicCookieValue: "4ae46e30-c5de-4ab9-a2c5-4618fdcab7ae",
}

// Handler answers one call. The argument is a node's name, the config, or empty.
type Handler func(ctx context.Context, method string, argument []byte) (proto.Message, error)

// Plugin is both ends of the protocol. A host leaves the Handler out.
type Plugin struct {
	plugin.NetRPCUnsupportedPlugin
	Handler Handler
}

// GRPCServer registers the seven methods.
func (p *Plugin) GRPCServer(_ *plugin.GRPCBroker, server *grpc.Server) error {
	description := grpc.ServiceDesc{ServiceName: service, HandlerType: (*any)(nil)}
	for _, method := range []string{"PluginInfo", "Init", "IsSupported", "IsHealthy", "IsDrainOk", "PreDrain", "PostDrain"} {
		handle := func(_ any, ctx context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
			var request wrapperspb.BytesValue
			if err := decode(&request); err != nil {
				return nil, err
			}
			return p.Handler(ctx, method, request.Value)
		}
		description.Methods = append(description.Methods, grpc.MethodDesc{MethodName: method, Handler: handle})
	}
	server.RegisterService(&description, p)
	return nil
}

// GRPCClient gives the host a Client.
func (p *Plugin) GRPCClient(_ context.Context, _ *plugin.GRPCBroker, connection *grpc.ClientConn) (any, error) {
	return Client{connection}, nil
}

// Client calls a plugin.
type Client struct{ connection *grpc.ClientConn }

// Call makes one call. An empty argument sends an empty request.
func (c Client) Call(method, argument string, reply proto.Message) error {
	if reply == nil {
		reply = &emptypb.Empty{}
	}
	return c.connection.Invoke(context.Background(), "/"+service+"/"+method, wrapperspb.Bytes([]byte(argument)), reply)
}
