package dev.turnkeep.v1;

import static io.grpc.MethodDescriptor.generateFullMethodName;

/**
 * <pre>
 * Lets tools run in another process: a worker takes calls from a `ToolSpec.queue`, and answers them.
 * </pre>
 */
@io.grpc.stub.annotations.GrpcGenerated
public final class ToolWorkerServiceGrpc {

  private ToolWorkerServiceGrpc() {}

  public static final java.lang.String SERVICE_NAME = "turnkeep.v1.ToolWorkerService";

  // Static method descriptors that strictly reflect the proto.
  private static volatile io.grpc.MethodDescriptor<dev.turnkeep.v1.PollToolCallRequest,
      dev.turnkeep.v1.PollToolCallResponse> getPollToolCallMethod;

  @io.grpc.stub.annotations.RpcMethod(
      fullMethodName = SERVICE_NAME + '/' + "PollToolCall",
      requestType = dev.turnkeep.v1.PollToolCallRequest.class,
      responseType = dev.turnkeep.v1.PollToolCallResponse.class,
      methodType = io.grpc.MethodDescriptor.MethodType.UNARY)
  public static io.grpc.MethodDescriptor<dev.turnkeep.v1.PollToolCallRequest,
      dev.turnkeep.v1.PollToolCallResponse> getPollToolCallMethod() {
    io.grpc.MethodDescriptor<dev.turnkeep.v1.PollToolCallRequest, dev.turnkeep.v1.PollToolCallResponse> getPollToolCallMethod;
    if ((getPollToolCallMethod = ToolWorkerServiceGrpc.getPollToolCallMethod) == null) {
      synchronized (ToolWorkerServiceGrpc.class) {
        if ((getPollToolCallMethod = ToolWorkerServiceGrpc.getPollToolCallMethod) == null) {
          ToolWorkerServiceGrpc.getPollToolCallMethod = getPollToolCallMethod =
              io.grpc.MethodDescriptor.<dev.turnkeep.v1.PollToolCallRequest, dev.turnkeep.v1.PollToolCallResponse>newBuilder()
              .setType(io.grpc.MethodDescriptor.MethodType.UNARY)
              .setFullMethodName(generateFullMethodName(SERVICE_NAME, "PollToolCall"))
              .setSampledToLocalTracing(true)
              .setRequestMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  dev.turnkeep.v1.PollToolCallRequest.getDefaultInstance()))
              .setResponseMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  dev.turnkeep.v1.PollToolCallResponse.getDefaultInstance()))
              .setSchemaDescriptor(new ToolWorkerServiceMethodDescriptorSupplier("PollToolCall"))
              .build();
        }
      }
    }
    return getPollToolCallMethod;
  }

  private static volatile io.grpc.MethodDescriptor<dev.turnkeep.v1.HeartbeatToolCallRequest,
      dev.turnkeep.v1.HeartbeatToolCallResponse> getHeartbeatToolCallMethod;

  @io.grpc.stub.annotations.RpcMethod(
      fullMethodName = SERVICE_NAME + '/' + "HeartbeatToolCall",
      requestType = dev.turnkeep.v1.HeartbeatToolCallRequest.class,
      responseType = dev.turnkeep.v1.HeartbeatToolCallResponse.class,
      methodType = io.grpc.MethodDescriptor.MethodType.UNARY)
  public static io.grpc.MethodDescriptor<dev.turnkeep.v1.HeartbeatToolCallRequest,
      dev.turnkeep.v1.HeartbeatToolCallResponse> getHeartbeatToolCallMethod() {
    io.grpc.MethodDescriptor<dev.turnkeep.v1.HeartbeatToolCallRequest, dev.turnkeep.v1.HeartbeatToolCallResponse> getHeartbeatToolCallMethod;
    if ((getHeartbeatToolCallMethod = ToolWorkerServiceGrpc.getHeartbeatToolCallMethod) == null) {
      synchronized (ToolWorkerServiceGrpc.class) {
        if ((getHeartbeatToolCallMethod = ToolWorkerServiceGrpc.getHeartbeatToolCallMethod) == null) {
          ToolWorkerServiceGrpc.getHeartbeatToolCallMethod = getHeartbeatToolCallMethod =
              io.grpc.MethodDescriptor.<dev.turnkeep.v1.HeartbeatToolCallRequest, dev.turnkeep.v1.HeartbeatToolCallResponse>newBuilder()
              .setType(io.grpc.MethodDescriptor.MethodType.UNARY)
              .setFullMethodName(generateFullMethodName(SERVICE_NAME, "HeartbeatToolCall"))
              .setSampledToLocalTracing(true)
              .setRequestMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  dev.turnkeep.v1.HeartbeatToolCallRequest.getDefaultInstance()))
              .setResponseMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  dev.turnkeep.v1.HeartbeatToolCallResponse.getDefaultInstance()))
              .setSchemaDescriptor(new ToolWorkerServiceMethodDescriptorSupplier("HeartbeatToolCall"))
              .build();
        }
      }
    }
    return getHeartbeatToolCallMethod;
  }

  private static volatile io.grpc.MethodDescriptor<dev.turnkeep.v1.RespondToolCallRequest,
      dev.turnkeep.v1.RespondToolCallResponse> getRespondToolCallMethod;

  @io.grpc.stub.annotations.RpcMethod(
      fullMethodName = SERVICE_NAME + '/' + "RespondToolCall",
      requestType = dev.turnkeep.v1.RespondToolCallRequest.class,
      responseType = dev.turnkeep.v1.RespondToolCallResponse.class,
      methodType = io.grpc.MethodDescriptor.MethodType.UNARY)
  public static io.grpc.MethodDescriptor<dev.turnkeep.v1.RespondToolCallRequest,
      dev.turnkeep.v1.RespondToolCallResponse> getRespondToolCallMethod() {
    io.grpc.MethodDescriptor<dev.turnkeep.v1.RespondToolCallRequest, dev.turnkeep.v1.RespondToolCallResponse> getRespondToolCallMethod;
    if ((getRespondToolCallMethod = ToolWorkerServiceGrpc.getRespondToolCallMethod) == null) {
      synchronized (ToolWorkerServiceGrpc.class) {
        if ((getRespondToolCallMethod = ToolWorkerServiceGrpc.getRespondToolCallMethod) == null) {
          ToolWorkerServiceGrpc.getRespondToolCallMethod = getRespondToolCallMethod =
              io.grpc.MethodDescriptor.<dev.turnkeep.v1.RespondToolCallRequest, dev.turnkeep.v1.RespondToolCallResponse>newBuilder()
              .setType(io.grpc.MethodDescriptor.MethodType.UNARY)
              .setFullMethodName(generateFullMethodName(SERVICE_NAME, "RespondToolCall"))
              .setSampledToLocalTracing(true)
              .setRequestMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  dev.turnkeep.v1.RespondToolCallRequest.getDefaultInstance()))
              .setResponseMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  dev.turnkeep.v1.RespondToolCallResponse.getDefaultInstance()))
              .setSchemaDescriptor(new ToolWorkerServiceMethodDescriptorSupplier("RespondToolCall"))
              .build();
        }
      }
    }
    return getRespondToolCallMethod;
  }

  /**
   * Creates a new async stub that supports all call types for the service
   */
  public static ToolWorkerServiceStub newStub(io.grpc.Channel channel) {
    io.grpc.stub.AbstractStub.StubFactory<ToolWorkerServiceStub> factory =
      new io.grpc.stub.AbstractStub.StubFactory<ToolWorkerServiceStub>() {
        @java.lang.Override
        public ToolWorkerServiceStub newStub(io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
          return new ToolWorkerServiceStub(channel, callOptions);
        }
      };
    return ToolWorkerServiceStub.newStub(factory, channel);
  }

  /**
   * Creates a new blocking-style stub that supports all types of calls on the service
   */
  public static ToolWorkerServiceBlockingV2Stub newBlockingV2Stub(
      io.grpc.Channel channel) {
    io.grpc.stub.AbstractStub.StubFactory<ToolWorkerServiceBlockingV2Stub> factory =
      new io.grpc.stub.AbstractStub.StubFactory<ToolWorkerServiceBlockingV2Stub>() {
        @java.lang.Override
        public ToolWorkerServiceBlockingV2Stub newStub(io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
          return new ToolWorkerServiceBlockingV2Stub(channel, callOptions);
        }
      };
    return ToolWorkerServiceBlockingV2Stub.newStub(factory, channel);
  }

  /**
   * Creates a new blocking-style stub that supports unary and streaming output calls on the service
   */
  public static ToolWorkerServiceBlockingStub newBlockingStub(
      io.grpc.Channel channel) {
    io.grpc.stub.AbstractStub.StubFactory<ToolWorkerServiceBlockingStub> factory =
      new io.grpc.stub.AbstractStub.StubFactory<ToolWorkerServiceBlockingStub>() {
        @java.lang.Override
        public ToolWorkerServiceBlockingStub newStub(io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
          return new ToolWorkerServiceBlockingStub(channel, callOptions);
        }
      };
    return ToolWorkerServiceBlockingStub.newStub(factory, channel);
  }

  /**
   * Creates a new ListenableFuture-style stub that supports unary calls on the service
   */
  public static ToolWorkerServiceFutureStub newFutureStub(
      io.grpc.Channel channel) {
    io.grpc.stub.AbstractStub.StubFactory<ToolWorkerServiceFutureStub> factory =
      new io.grpc.stub.AbstractStub.StubFactory<ToolWorkerServiceFutureStub>() {
        @java.lang.Override
        public ToolWorkerServiceFutureStub newStub(io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
          return new ToolWorkerServiceFutureStub(channel, callOptions);
        }
      };
    return ToolWorkerServiceFutureStub.newStub(factory, channel);
  }

  /**
   * <pre>
   * Lets tools run in another process: a worker takes calls from a `ToolSpec.queue`, and answers them.
   * </pre>
   */
  public interface AsyncService {

    /**
     * <pre>
     * Waits for a call, and takes it: no other worker gets it. The response is empty after 30 seconds, or shortly before
     * the caller's deadline.
     * </pre>
     */
    default void pollToolCall(dev.turnkeep.v1.PollToolCallRequest request,
        io.grpc.stub.StreamObserver<dev.turnkeep.v1.PollToolCallResponse> responseObserver) {
      io.grpc.stub.ServerCalls.asyncUnimplementedUnaryCall(getPollToolCallMethod(), responseObserver);
    }

    /**
     * <pre>
     * Says that the worker is still at it. After three missed heartbeats the call's outcome is unknown.
     * FAILED_PRECONDITION for a token that was never given out.
     * </pre>
     */
    default void heartbeatToolCall(dev.turnkeep.v1.HeartbeatToolCallRequest request,
        io.grpc.stub.StreamObserver<dev.turnkeep.v1.HeartbeatToolCallResponse> responseObserver) {
      io.grpc.stub.ServerCalls.asyncUnimplementedUnaryCall(getHeartbeatToolCallMethod(), responseObserver);
    }

    /**
     * <pre>
     * Answers a call. The same result again is a no-op, and another is ALREADY_EXISTS. If the call was settled as unknown
     * meanwhile, the result is stored as `late_tool_result`. FAILED_PRECONDITION for a token that was never given out,
     * or whose call has since been queued again.
     * </pre>
     */
    default void respondToolCall(dev.turnkeep.v1.RespondToolCallRequest request,
        io.grpc.stub.StreamObserver<dev.turnkeep.v1.RespondToolCallResponse> responseObserver) {
      io.grpc.stub.ServerCalls.asyncUnimplementedUnaryCall(getRespondToolCallMethod(), responseObserver);
    }
  }

  /**
   * Base class for the server implementation of the service ToolWorkerService.
   * <pre>
   * Lets tools run in another process: a worker takes calls from a `ToolSpec.queue`, and answers them.
   * </pre>
   */
  public static abstract class ToolWorkerServiceImplBase
      implements io.grpc.BindableService, AsyncService {

    @java.lang.Override public final io.grpc.ServerServiceDefinition bindService() {
      return ToolWorkerServiceGrpc.bindService(this);
    }
  }

  /**
   * A stub to allow clients to do asynchronous rpc calls to service ToolWorkerService.
   * <pre>
   * Lets tools run in another process: a worker takes calls from a `ToolSpec.queue`, and answers them.
   * </pre>
   */
  public static final class ToolWorkerServiceStub
      extends io.grpc.stub.AbstractAsyncStub<ToolWorkerServiceStub> {
    private ToolWorkerServiceStub(
        io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
      super(channel, callOptions);
    }

    @java.lang.Override
    protected ToolWorkerServiceStub build(
        io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
      return new ToolWorkerServiceStub(channel, callOptions);
    }

    /**
     * <pre>
     * Waits for a call, and takes it: no other worker gets it. The response is empty after 30 seconds, or shortly before
     * the caller's deadline.
     * </pre>
     */
    public void pollToolCall(dev.turnkeep.v1.PollToolCallRequest request,
        io.grpc.stub.StreamObserver<dev.turnkeep.v1.PollToolCallResponse> responseObserver) {
      io.grpc.stub.ClientCalls.asyncUnaryCall(
          getChannel().newCall(getPollToolCallMethod(), getCallOptions()), request, responseObserver);
    }

    /**
     * <pre>
     * Says that the worker is still at it. After three missed heartbeats the call's outcome is unknown.
     * FAILED_PRECONDITION for a token that was never given out.
     * </pre>
     */
    public void heartbeatToolCall(dev.turnkeep.v1.HeartbeatToolCallRequest request,
        io.grpc.stub.StreamObserver<dev.turnkeep.v1.HeartbeatToolCallResponse> responseObserver) {
      io.grpc.stub.ClientCalls.asyncUnaryCall(
          getChannel().newCall(getHeartbeatToolCallMethod(), getCallOptions()), request, responseObserver);
    }

    /**
     * <pre>
     * Answers a call. The same result again is a no-op, and another is ALREADY_EXISTS. If the call was settled as unknown
     * meanwhile, the result is stored as `late_tool_result`. FAILED_PRECONDITION for a token that was never given out,
     * or whose call has since been queued again.
     * </pre>
     */
    public void respondToolCall(dev.turnkeep.v1.RespondToolCallRequest request,
        io.grpc.stub.StreamObserver<dev.turnkeep.v1.RespondToolCallResponse> responseObserver) {
      io.grpc.stub.ClientCalls.asyncUnaryCall(
          getChannel().newCall(getRespondToolCallMethod(), getCallOptions()), request, responseObserver);
    }
  }

  /**
   * A stub to allow clients to do synchronous rpc calls to service ToolWorkerService.
   * <pre>
   * Lets tools run in another process: a worker takes calls from a `ToolSpec.queue`, and answers them.
   * </pre>
   */
  public static final class ToolWorkerServiceBlockingV2Stub
      extends io.grpc.stub.AbstractBlockingStub<ToolWorkerServiceBlockingV2Stub> {
    private ToolWorkerServiceBlockingV2Stub(
        io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
      super(channel, callOptions);
    }

    @java.lang.Override
    protected ToolWorkerServiceBlockingV2Stub build(
        io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
      return new ToolWorkerServiceBlockingV2Stub(channel, callOptions);
    }

    /**
     * <pre>
     * Waits for a call, and takes it: no other worker gets it. The response is empty after 30 seconds, or shortly before
     * the caller's deadline.
     * </pre>
     */
    public dev.turnkeep.v1.PollToolCallResponse pollToolCall(dev.turnkeep.v1.PollToolCallRequest request) throws io.grpc.StatusException {
      return io.grpc.stub.ClientCalls.blockingV2UnaryCall(
          getChannel(), getPollToolCallMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Says that the worker is still at it. After three missed heartbeats the call's outcome is unknown.
     * FAILED_PRECONDITION for a token that was never given out.
     * </pre>
     */
    public dev.turnkeep.v1.HeartbeatToolCallResponse heartbeatToolCall(dev.turnkeep.v1.HeartbeatToolCallRequest request) throws io.grpc.StatusException {
      return io.grpc.stub.ClientCalls.blockingV2UnaryCall(
          getChannel(), getHeartbeatToolCallMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Answers a call. The same result again is a no-op, and another is ALREADY_EXISTS. If the call was settled as unknown
     * meanwhile, the result is stored as `late_tool_result`. FAILED_PRECONDITION for a token that was never given out,
     * or whose call has since been queued again.
     * </pre>
     */
    public dev.turnkeep.v1.RespondToolCallResponse respondToolCall(dev.turnkeep.v1.RespondToolCallRequest request) throws io.grpc.StatusException {
      return io.grpc.stub.ClientCalls.blockingV2UnaryCall(
          getChannel(), getRespondToolCallMethod(), getCallOptions(), request);
    }
  }

  /**
   * A stub to allow clients to do limited synchronous rpc calls to service ToolWorkerService.
   * <pre>
   * Lets tools run in another process: a worker takes calls from a `ToolSpec.queue`, and answers them.
   * </pre>
   */
  public static final class ToolWorkerServiceBlockingStub
      extends io.grpc.stub.AbstractBlockingStub<ToolWorkerServiceBlockingStub> {
    private ToolWorkerServiceBlockingStub(
        io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
      super(channel, callOptions);
    }

    @java.lang.Override
    protected ToolWorkerServiceBlockingStub build(
        io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
      return new ToolWorkerServiceBlockingStub(channel, callOptions);
    }

    /**
     * <pre>
     * Waits for a call, and takes it: no other worker gets it. The response is empty after 30 seconds, or shortly before
     * the caller's deadline.
     * </pre>
     */
    public dev.turnkeep.v1.PollToolCallResponse pollToolCall(dev.turnkeep.v1.PollToolCallRequest request) {
      return io.grpc.stub.ClientCalls.blockingUnaryCall(
          getChannel(), getPollToolCallMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Says that the worker is still at it. After three missed heartbeats the call's outcome is unknown.
     * FAILED_PRECONDITION for a token that was never given out.
     * </pre>
     */
    public dev.turnkeep.v1.HeartbeatToolCallResponse heartbeatToolCall(dev.turnkeep.v1.HeartbeatToolCallRequest request) {
      return io.grpc.stub.ClientCalls.blockingUnaryCall(
          getChannel(), getHeartbeatToolCallMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Answers a call. The same result again is a no-op, and another is ALREADY_EXISTS. If the call was settled as unknown
     * meanwhile, the result is stored as `late_tool_result`. FAILED_PRECONDITION for a token that was never given out,
     * or whose call has since been queued again.
     * </pre>
     */
    public dev.turnkeep.v1.RespondToolCallResponse respondToolCall(dev.turnkeep.v1.RespondToolCallRequest request) {
      return io.grpc.stub.ClientCalls.blockingUnaryCall(
          getChannel(), getRespondToolCallMethod(), getCallOptions(), request);
    }
  }

  /**
   * A stub to allow clients to do ListenableFuture-style rpc calls to service ToolWorkerService.
   * <pre>
   * Lets tools run in another process: a worker takes calls from a `ToolSpec.queue`, and answers them.
   * </pre>
   */
  public static final class ToolWorkerServiceFutureStub
      extends io.grpc.stub.AbstractFutureStub<ToolWorkerServiceFutureStub> {
    private ToolWorkerServiceFutureStub(
        io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
      super(channel, callOptions);
    }

    @java.lang.Override
    protected ToolWorkerServiceFutureStub build(
        io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
      return new ToolWorkerServiceFutureStub(channel, callOptions);
    }

    /**
     * <pre>
     * Waits for a call, and takes it: no other worker gets it. The response is empty after 30 seconds, or shortly before
     * the caller's deadline.
     * </pre>
     */
    public com.google.common.util.concurrent.ListenableFuture<dev.turnkeep.v1.PollToolCallResponse> pollToolCall(
        dev.turnkeep.v1.PollToolCallRequest request) {
      return io.grpc.stub.ClientCalls.futureUnaryCall(
          getChannel().newCall(getPollToolCallMethod(), getCallOptions()), request);
    }

    /**
     * <pre>
     * Says that the worker is still at it. After three missed heartbeats the call's outcome is unknown.
     * FAILED_PRECONDITION for a token that was never given out.
     * </pre>
     */
    public com.google.common.util.concurrent.ListenableFuture<dev.turnkeep.v1.HeartbeatToolCallResponse> heartbeatToolCall(
        dev.turnkeep.v1.HeartbeatToolCallRequest request) {
      return io.grpc.stub.ClientCalls.futureUnaryCall(
          getChannel().newCall(getHeartbeatToolCallMethod(), getCallOptions()), request);
    }

    /**
     * <pre>
     * Answers a call. The same result again is a no-op, and another is ALREADY_EXISTS. If the call was settled as unknown
     * meanwhile, the result is stored as `late_tool_result`. FAILED_PRECONDITION for a token that was never given out,
     * or whose call has since been queued again.
     * </pre>
     */
    public com.google.common.util.concurrent.ListenableFuture<dev.turnkeep.v1.RespondToolCallResponse> respondToolCall(
        dev.turnkeep.v1.RespondToolCallRequest request) {
      return io.grpc.stub.ClientCalls.futureUnaryCall(
          getChannel().newCall(getRespondToolCallMethod(), getCallOptions()), request);
    }
  }

  private static final int METHODID_POLL_TOOL_CALL = 0;
  private static final int METHODID_HEARTBEAT_TOOL_CALL = 1;
  private static final int METHODID_RESPOND_TOOL_CALL = 2;

  private static final class MethodHandlers<Req, Resp> implements
      io.grpc.stub.ServerCalls.UnaryMethod<Req, Resp>,
      io.grpc.stub.ServerCalls.ServerStreamingMethod<Req, Resp>,
      io.grpc.stub.ServerCalls.ClientStreamingMethod<Req, Resp>,
      io.grpc.stub.ServerCalls.BidiStreamingMethod<Req, Resp> {
    private final AsyncService serviceImpl;
    private final int methodId;

    MethodHandlers(AsyncService serviceImpl, int methodId) {
      this.serviceImpl = serviceImpl;
      this.methodId = methodId;
    }

    @java.lang.Override
    @java.lang.SuppressWarnings("unchecked")
    public void invoke(Req request, io.grpc.stub.StreamObserver<Resp> responseObserver) {
      switch (methodId) {
        case METHODID_POLL_TOOL_CALL:
          serviceImpl.pollToolCall((dev.turnkeep.v1.PollToolCallRequest) request,
              (io.grpc.stub.StreamObserver<dev.turnkeep.v1.PollToolCallResponse>) responseObserver);
          break;
        case METHODID_HEARTBEAT_TOOL_CALL:
          serviceImpl.heartbeatToolCall((dev.turnkeep.v1.HeartbeatToolCallRequest) request,
              (io.grpc.stub.StreamObserver<dev.turnkeep.v1.HeartbeatToolCallResponse>) responseObserver);
          break;
        case METHODID_RESPOND_TOOL_CALL:
          serviceImpl.respondToolCall((dev.turnkeep.v1.RespondToolCallRequest) request,
              (io.grpc.stub.StreamObserver<dev.turnkeep.v1.RespondToolCallResponse>) responseObserver);
          break;
        default:
          throw new AssertionError();
      }
    }

    @java.lang.Override
    @java.lang.SuppressWarnings("unchecked")
    public io.grpc.stub.StreamObserver<Req> invoke(
        io.grpc.stub.StreamObserver<Resp> responseObserver) {
      switch (methodId) {
        default:
          throw new AssertionError();
      }
    }
  }

  public static final io.grpc.ServerServiceDefinition bindService(AsyncService service) {
    return io.grpc.ServerServiceDefinition.builder(getServiceDescriptor())
        .addMethod(
          getPollToolCallMethod(),
          io.grpc.stub.ServerCalls.asyncUnaryCall(
            new MethodHandlers<
              dev.turnkeep.v1.PollToolCallRequest,
              dev.turnkeep.v1.PollToolCallResponse>(
                service, METHODID_POLL_TOOL_CALL)))
        .addMethod(
          getHeartbeatToolCallMethod(),
          io.grpc.stub.ServerCalls.asyncUnaryCall(
            new MethodHandlers<
              dev.turnkeep.v1.HeartbeatToolCallRequest,
              dev.turnkeep.v1.HeartbeatToolCallResponse>(
                service, METHODID_HEARTBEAT_TOOL_CALL)))
        .addMethod(
          getRespondToolCallMethod(),
          io.grpc.stub.ServerCalls.asyncUnaryCall(
            new MethodHandlers<
              dev.turnkeep.v1.RespondToolCallRequest,
              dev.turnkeep.v1.RespondToolCallResponse>(
                service, METHODID_RESPOND_TOOL_CALL)))
        .build();
  }

  private static abstract class ToolWorkerServiceBaseDescriptorSupplier
      implements io.grpc.protobuf.ProtoFileDescriptorSupplier, io.grpc.protobuf.ProtoServiceDescriptorSupplier {
    ToolWorkerServiceBaseDescriptorSupplier() {}

    @java.lang.Override
    public com.google.protobuf.Descriptors.FileDescriptor getFileDescriptor() {
      return dev.turnkeep.v1.ToolWorker.getDescriptor();
    }

    @java.lang.Override
    public com.google.protobuf.Descriptors.ServiceDescriptor getServiceDescriptor() {
      return getFileDescriptor().findServiceByName("ToolWorkerService");
    }
  }

  private static final class ToolWorkerServiceFileDescriptorSupplier
      extends ToolWorkerServiceBaseDescriptorSupplier {
    ToolWorkerServiceFileDescriptorSupplier() {}
  }

  private static final class ToolWorkerServiceMethodDescriptorSupplier
      extends ToolWorkerServiceBaseDescriptorSupplier
      implements io.grpc.protobuf.ProtoMethodDescriptorSupplier {
    private final java.lang.String methodName;

    ToolWorkerServiceMethodDescriptorSupplier(java.lang.String methodName) {
      this.methodName = methodName;
    }

    @java.lang.Override
    public com.google.protobuf.Descriptors.MethodDescriptor getMethodDescriptor() {
      return getServiceDescriptor().findMethodByName(methodName);
    }
  }

  private static volatile io.grpc.ServiceDescriptor serviceDescriptor;

  public static io.grpc.ServiceDescriptor getServiceDescriptor() {
    io.grpc.ServiceDescriptor result = serviceDescriptor;
    if (result == null) {
      synchronized (ToolWorkerServiceGrpc.class) {
        result = serviceDescriptor;
        if (result == null) {
          serviceDescriptor = result = io.grpc.ServiceDescriptor.newBuilder(SERVICE_NAME)
              .setSchemaDescriptor(new ToolWorkerServiceFileDescriptorSupplier())
              .addMethod(getPollToolCallMethod())
              .addMethod(getHeartbeatToolCallMethod())
              .addMethod(getRespondToolCallMethod())
              .build();
        }
      }
    }
    return result;
  }
}
