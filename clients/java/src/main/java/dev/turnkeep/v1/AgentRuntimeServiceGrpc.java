package dev.turnkeep.v1;

import static io.grpc.MethodDescriptor.generateFullMethodName;

/**
 * <pre>
 * Runs agents.
 * A status describes the call; how a turn ended is in `AgentResult`. A call that returned OK has committed its change
 * to disk, and a refused one has changed nothing. Any call may be INVALID_ARGUMENT for a malformed field, NOT_FOUND
 * for an unknown session, RESOURCE_EXHAUSTED past a limit, or UNAVAILABLE; `ErrorReason` lists every cause.
 * </pre>
 */
@io.grpc.stub.annotations.GrpcGenerated
public final class AgentRuntimeServiceGrpc {

  private AgentRuntimeServiceGrpc() {}

  public static final java.lang.String SERVICE_NAME = "turnkeep.v1.AgentRuntimeService";

  // Static method descriptors that strictly reflect the proto.
  private static volatile io.grpc.MethodDescriptor<dev.turnkeep.v1.RunRequest,
      dev.turnkeep.v1.RunResponse> getRunMethod;

  @io.grpc.stub.annotations.RpcMethod(
      fullMethodName = SERVICE_NAME + '/' + "Run",
      requestType = dev.turnkeep.v1.RunRequest.class,
      responseType = dev.turnkeep.v1.RunResponse.class,
      methodType = io.grpc.MethodDescriptor.MethodType.UNARY)
  public static io.grpc.MethodDescriptor<dev.turnkeep.v1.RunRequest,
      dev.turnkeep.v1.RunResponse> getRunMethod() {
    io.grpc.MethodDescriptor<dev.turnkeep.v1.RunRequest, dev.turnkeep.v1.RunResponse> getRunMethod;
    if ((getRunMethod = AgentRuntimeServiceGrpc.getRunMethod) == null) {
      synchronized (AgentRuntimeServiceGrpc.class) {
        if ((getRunMethod = AgentRuntimeServiceGrpc.getRunMethod) == null) {
          AgentRuntimeServiceGrpc.getRunMethod = getRunMethod =
              io.grpc.MethodDescriptor.<dev.turnkeep.v1.RunRequest, dev.turnkeep.v1.RunResponse>newBuilder()
              .setType(io.grpc.MethodDescriptor.MethodType.UNARY)
              .setFullMethodName(generateFullMethodName(SERVICE_NAME, "Run"))
              .setSampledToLocalTracing(true)
              .setRequestMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  dev.turnkeep.v1.RunRequest.getDefaultInstance()))
              .setResponseMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  dev.turnkeep.v1.RunResponse.getDefaultInstance()))
              .setSchemaDescriptor(new AgentRuntimeServiceMethodDescriptorSupplier("Run"))
              .build();
        }
      }
    }
    return getRunMethod;
  }

  private static volatile io.grpc.MethodDescriptor<dev.turnkeep.v1.RunStreamRequest,
      dev.turnkeep.v1.RunStreamResponse> getRunStreamMethod;

  @io.grpc.stub.annotations.RpcMethod(
      fullMethodName = SERVICE_NAME + '/' + "RunStream",
      requestType = dev.turnkeep.v1.RunStreamRequest.class,
      responseType = dev.turnkeep.v1.RunStreamResponse.class,
      methodType = io.grpc.MethodDescriptor.MethodType.SERVER_STREAMING)
  public static io.grpc.MethodDescriptor<dev.turnkeep.v1.RunStreamRequest,
      dev.turnkeep.v1.RunStreamResponse> getRunStreamMethod() {
    io.grpc.MethodDescriptor<dev.turnkeep.v1.RunStreamRequest, dev.turnkeep.v1.RunStreamResponse> getRunStreamMethod;
    if ((getRunStreamMethod = AgentRuntimeServiceGrpc.getRunStreamMethod) == null) {
      synchronized (AgentRuntimeServiceGrpc.class) {
        if ((getRunStreamMethod = AgentRuntimeServiceGrpc.getRunStreamMethod) == null) {
          AgentRuntimeServiceGrpc.getRunStreamMethod = getRunStreamMethod =
              io.grpc.MethodDescriptor.<dev.turnkeep.v1.RunStreamRequest, dev.turnkeep.v1.RunStreamResponse>newBuilder()
              .setType(io.grpc.MethodDescriptor.MethodType.SERVER_STREAMING)
              .setFullMethodName(generateFullMethodName(SERVICE_NAME, "RunStream"))
              .setSampledToLocalTracing(true)
              .setRequestMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  dev.turnkeep.v1.RunStreamRequest.getDefaultInstance()))
              .setResponseMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  dev.turnkeep.v1.RunStreamResponse.getDefaultInstance()))
              .setSchemaDescriptor(new AgentRuntimeServiceMethodDescriptorSupplier("RunStream"))
              .build();
        }
      }
    }
    return getRunStreamMethod;
  }

  private static volatile io.grpc.MethodDescriptor<dev.turnkeep.v1.StartRequest,
      dev.turnkeep.v1.StartResponse> getStartMethod;

  @io.grpc.stub.annotations.RpcMethod(
      fullMethodName = SERVICE_NAME + '/' + "Start",
      requestType = dev.turnkeep.v1.StartRequest.class,
      responseType = dev.turnkeep.v1.StartResponse.class,
      methodType = io.grpc.MethodDescriptor.MethodType.UNARY)
  public static io.grpc.MethodDescriptor<dev.turnkeep.v1.StartRequest,
      dev.turnkeep.v1.StartResponse> getStartMethod() {
    io.grpc.MethodDescriptor<dev.turnkeep.v1.StartRequest, dev.turnkeep.v1.StartResponse> getStartMethod;
    if ((getStartMethod = AgentRuntimeServiceGrpc.getStartMethod) == null) {
      synchronized (AgentRuntimeServiceGrpc.class) {
        if ((getStartMethod = AgentRuntimeServiceGrpc.getStartMethod) == null) {
          AgentRuntimeServiceGrpc.getStartMethod = getStartMethod =
              io.grpc.MethodDescriptor.<dev.turnkeep.v1.StartRequest, dev.turnkeep.v1.StartResponse>newBuilder()
              .setType(io.grpc.MethodDescriptor.MethodType.UNARY)
              .setFullMethodName(generateFullMethodName(SERVICE_NAME, "Start"))
              .setSampledToLocalTracing(true)
              .setRequestMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  dev.turnkeep.v1.StartRequest.getDefaultInstance()))
              .setResponseMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  dev.turnkeep.v1.StartResponse.getDefaultInstance()))
              .setSchemaDescriptor(new AgentRuntimeServiceMethodDescriptorSupplier("Start"))
              .build();
        }
      }
    }
    return getStartMethod;
  }

  private static volatile io.grpc.MethodDescriptor<dev.turnkeep.v1.CreateSessionRequest,
      dev.turnkeep.v1.CreateSessionResponse> getCreateSessionMethod;

  @io.grpc.stub.annotations.RpcMethod(
      fullMethodName = SERVICE_NAME + '/' + "CreateSession",
      requestType = dev.turnkeep.v1.CreateSessionRequest.class,
      responseType = dev.turnkeep.v1.CreateSessionResponse.class,
      methodType = io.grpc.MethodDescriptor.MethodType.UNARY)
  public static io.grpc.MethodDescriptor<dev.turnkeep.v1.CreateSessionRequest,
      dev.turnkeep.v1.CreateSessionResponse> getCreateSessionMethod() {
    io.grpc.MethodDescriptor<dev.turnkeep.v1.CreateSessionRequest, dev.turnkeep.v1.CreateSessionResponse> getCreateSessionMethod;
    if ((getCreateSessionMethod = AgentRuntimeServiceGrpc.getCreateSessionMethod) == null) {
      synchronized (AgentRuntimeServiceGrpc.class) {
        if ((getCreateSessionMethod = AgentRuntimeServiceGrpc.getCreateSessionMethod) == null) {
          AgentRuntimeServiceGrpc.getCreateSessionMethod = getCreateSessionMethod =
              io.grpc.MethodDescriptor.<dev.turnkeep.v1.CreateSessionRequest, dev.turnkeep.v1.CreateSessionResponse>newBuilder()
              .setType(io.grpc.MethodDescriptor.MethodType.UNARY)
              .setFullMethodName(generateFullMethodName(SERVICE_NAME, "CreateSession"))
              .setSampledToLocalTracing(true)
              .setRequestMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  dev.turnkeep.v1.CreateSessionRequest.getDefaultInstance()))
              .setResponseMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  dev.turnkeep.v1.CreateSessionResponse.getDefaultInstance()))
              .setSchemaDescriptor(new AgentRuntimeServiceMethodDescriptorSupplier("CreateSession"))
              .build();
        }
      }
    }
    return getCreateSessionMethod;
  }

  private static volatile io.grpc.MethodDescriptor<dev.turnkeep.v1.SendMessageRequest,
      dev.turnkeep.v1.SendMessageResponse> getSendMessageMethod;

  @io.grpc.stub.annotations.RpcMethod(
      fullMethodName = SERVICE_NAME + '/' + "SendMessage",
      requestType = dev.turnkeep.v1.SendMessageRequest.class,
      responseType = dev.turnkeep.v1.SendMessageResponse.class,
      methodType = io.grpc.MethodDescriptor.MethodType.UNARY)
  public static io.grpc.MethodDescriptor<dev.turnkeep.v1.SendMessageRequest,
      dev.turnkeep.v1.SendMessageResponse> getSendMessageMethod() {
    io.grpc.MethodDescriptor<dev.turnkeep.v1.SendMessageRequest, dev.turnkeep.v1.SendMessageResponse> getSendMessageMethod;
    if ((getSendMessageMethod = AgentRuntimeServiceGrpc.getSendMessageMethod) == null) {
      synchronized (AgentRuntimeServiceGrpc.class) {
        if ((getSendMessageMethod = AgentRuntimeServiceGrpc.getSendMessageMethod) == null) {
          AgentRuntimeServiceGrpc.getSendMessageMethod = getSendMessageMethod =
              io.grpc.MethodDescriptor.<dev.turnkeep.v1.SendMessageRequest, dev.turnkeep.v1.SendMessageResponse>newBuilder()
              .setType(io.grpc.MethodDescriptor.MethodType.UNARY)
              .setFullMethodName(generateFullMethodName(SERVICE_NAME, "SendMessage"))
              .setSampledToLocalTracing(true)
              .setRequestMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  dev.turnkeep.v1.SendMessageRequest.getDefaultInstance()))
              .setResponseMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  dev.turnkeep.v1.SendMessageResponse.getDefaultInstance()))
              .setSchemaDescriptor(new AgentRuntimeServiceMethodDescriptorSupplier("SendMessage"))
              .build();
        }
      }
    }
    return getSendMessageMethod;
  }

  private static volatile io.grpc.MethodDescriptor<dev.turnkeep.v1.WaitRequest,
      dev.turnkeep.v1.WaitResponse> getWaitMethod;

  @io.grpc.stub.annotations.RpcMethod(
      fullMethodName = SERVICE_NAME + '/' + "Wait",
      requestType = dev.turnkeep.v1.WaitRequest.class,
      responseType = dev.turnkeep.v1.WaitResponse.class,
      methodType = io.grpc.MethodDescriptor.MethodType.UNARY)
  public static io.grpc.MethodDescriptor<dev.turnkeep.v1.WaitRequest,
      dev.turnkeep.v1.WaitResponse> getWaitMethod() {
    io.grpc.MethodDescriptor<dev.turnkeep.v1.WaitRequest, dev.turnkeep.v1.WaitResponse> getWaitMethod;
    if ((getWaitMethod = AgentRuntimeServiceGrpc.getWaitMethod) == null) {
      synchronized (AgentRuntimeServiceGrpc.class) {
        if ((getWaitMethod = AgentRuntimeServiceGrpc.getWaitMethod) == null) {
          AgentRuntimeServiceGrpc.getWaitMethod = getWaitMethod =
              io.grpc.MethodDescriptor.<dev.turnkeep.v1.WaitRequest, dev.turnkeep.v1.WaitResponse>newBuilder()
              .setType(io.grpc.MethodDescriptor.MethodType.UNARY)
              .setFullMethodName(generateFullMethodName(SERVICE_NAME, "Wait"))
              .setSampledToLocalTracing(true)
              .setRequestMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  dev.turnkeep.v1.WaitRequest.getDefaultInstance()))
              .setResponseMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  dev.turnkeep.v1.WaitResponse.getDefaultInstance()))
              .setSchemaDescriptor(new AgentRuntimeServiceMethodDescriptorSupplier("Wait"))
              .build();
        }
      }
    }
    return getWaitMethod;
  }

  private static volatile io.grpc.MethodDescriptor<dev.turnkeep.v1.WatchRequest,
      dev.turnkeep.v1.WatchResponse> getWatchMethod;

  @io.grpc.stub.annotations.RpcMethod(
      fullMethodName = SERVICE_NAME + '/' + "Watch",
      requestType = dev.turnkeep.v1.WatchRequest.class,
      responseType = dev.turnkeep.v1.WatchResponse.class,
      methodType = io.grpc.MethodDescriptor.MethodType.SERVER_STREAMING)
  public static io.grpc.MethodDescriptor<dev.turnkeep.v1.WatchRequest,
      dev.turnkeep.v1.WatchResponse> getWatchMethod() {
    io.grpc.MethodDescriptor<dev.turnkeep.v1.WatchRequest, dev.turnkeep.v1.WatchResponse> getWatchMethod;
    if ((getWatchMethod = AgentRuntimeServiceGrpc.getWatchMethod) == null) {
      synchronized (AgentRuntimeServiceGrpc.class) {
        if ((getWatchMethod = AgentRuntimeServiceGrpc.getWatchMethod) == null) {
          AgentRuntimeServiceGrpc.getWatchMethod = getWatchMethod =
              io.grpc.MethodDescriptor.<dev.turnkeep.v1.WatchRequest, dev.turnkeep.v1.WatchResponse>newBuilder()
              .setType(io.grpc.MethodDescriptor.MethodType.SERVER_STREAMING)
              .setFullMethodName(generateFullMethodName(SERVICE_NAME, "Watch"))
              .setSampledToLocalTracing(true)
              .setRequestMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  dev.turnkeep.v1.WatchRequest.getDefaultInstance()))
              .setResponseMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  dev.turnkeep.v1.WatchResponse.getDefaultInstance()))
              .setSchemaDescriptor(new AgentRuntimeServiceMethodDescriptorSupplier("Watch"))
              .build();
        }
      }
    }
    return getWatchMethod;
  }

  private static volatile io.grpc.MethodDescriptor<dev.turnkeep.v1.StatusRequest,
      dev.turnkeep.v1.StatusResponse> getStatusMethod;

  @io.grpc.stub.annotations.RpcMethod(
      fullMethodName = SERVICE_NAME + '/' + "Status",
      requestType = dev.turnkeep.v1.StatusRequest.class,
      responseType = dev.turnkeep.v1.StatusResponse.class,
      methodType = io.grpc.MethodDescriptor.MethodType.UNARY)
  public static io.grpc.MethodDescriptor<dev.turnkeep.v1.StatusRequest,
      dev.turnkeep.v1.StatusResponse> getStatusMethod() {
    io.grpc.MethodDescriptor<dev.turnkeep.v1.StatusRequest, dev.turnkeep.v1.StatusResponse> getStatusMethod;
    if ((getStatusMethod = AgentRuntimeServiceGrpc.getStatusMethod) == null) {
      synchronized (AgentRuntimeServiceGrpc.class) {
        if ((getStatusMethod = AgentRuntimeServiceGrpc.getStatusMethod) == null) {
          AgentRuntimeServiceGrpc.getStatusMethod = getStatusMethod =
              io.grpc.MethodDescriptor.<dev.turnkeep.v1.StatusRequest, dev.turnkeep.v1.StatusResponse>newBuilder()
              .setType(io.grpc.MethodDescriptor.MethodType.UNARY)
              .setFullMethodName(generateFullMethodName(SERVICE_NAME, "Status"))
              .setSampledToLocalTracing(true)
              .setRequestMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  dev.turnkeep.v1.StatusRequest.getDefaultInstance()))
              .setResponseMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  dev.turnkeep.v1.StatusResponse.getDefaultInstance()))
              .setSchemaDescriptor(new AgentRuntimeServiceMethodDescriptorSupplier("Status"))
              .build();
        }
      }
    }
    return getStatusMethod;
  }

  private static volatile io.grpc.MethodDescriptor<dev.turnkeep.v1.PauseRequest,
      dev.turnkeep.v1.PauseResponse> getPauseMethod;

  @io.grpc.stub.annotations.RpcMethod(
      fullMethodName = SERVICE_NAME + '/' + "Pause",
      requestType = dev.turnkeep.v1.PauseRequest.class,
      responseType = dev.turnkeep.v1.PauseResponse.class,
      methodType = io.grpc.MethodDescriptor.MethodType.UNARY)
  public static io.grpc.MethodDescriptor<dev.turnkeep.v1.PauseRequest,
      dev.turnkeep.v1.PauseResponse> getPauseMethod() {
    io.grpc.MethodDescriptor<dev.turnkeep.v1.PauseRequest, dev.turnkeep.v1.PauseResponse> getPauseMethod;
    if ((getPauseMethod = AgentRuntimeServiceGrpc.getPauseMethod) == null) {
      synchronized (AgentRuntimeServiceGrpc.class) {
        if ((getPauseMethod = AgentRuntimeServiceGrpc.getPauseMethod) == null) {
          AgentRuntimeServiceGrpc.getPauseMethod = getPauseMethod =
              io.grpc.MethodDescriptor.<dev.turnkeep.v1.PauseRequest, dev.turnkeep.v1.PauseResponse>newBuilder()
              .setType(io.grpc.MethodDescriptor.MethodType.UNARY)
              .setFullMethodName(generateFullMethodName(SERVICE_NAME, "Pause"))
              .setSampledToLocalTracing(true)
              .setRequestMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  dev.turnkeep.v1.PauseRequest.getDefaultInstance()))
              .setResponseMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  dev.turnkeep.v1.PauseResponse.getDefaultInstance()))
              .setSchemaDescriptor(new AgentRuntimeServiceMethodDescriptorSupplier("Pause"))
              .build();
        }
      }
    }
    return getPauseMethod;
  }

  private static volatile io.grpc.MethodDescriptor<dev.turnkeep.v1.ResumeRequest,
      dev.turnkeep.v1.ResumeResponse> getResumeMethod;

  @io.grpc.stub.annotations.RpcMethod(
      fullMethodName = SERVICE_NAME + '/' + "Resume",
      requestType = dev.turnkeep.v1.ResumeRequest.class,
      responseType = dev.turnkeep.v1.ResumeResponse.class,
      methodType = io.grpc.MethodDescriptor.MethodType.UNARY)
  public static io.grpc.MethodDescriptor<dev.turnkeep.v1.ResumeRequest,
      dev.turnkeep.v1.ResumeResponse> getResumeMethod() {
    io.grpc.MethodDescriptor<dev.turnkeep.v1.ResumeRequest, dev.turnkeep.v1.ResumeResponse> getResumeMethod;
    if ((getResumeMethod = AgentRuntimeServiceGrpc.getResumeMethod) == null) {
      synchronized (AgentRuntimeServiceGrpc.class) {
        if ((getResumeMethod = AgentRuntimeServiceGrpc.getResumeMethod) == null) {
          AgentRuntimeServiceGrpc.getResumeMethod = getResumeMethod =
              io.grpc.MethodDescriptor.<dev.turnkeep.v1.ResumeRequest, dev.turnkeep.v1.ResumeResponse>newBuilder()
              .setType(io.grpc.MethodDescriptor.MethodType.UNARY)
              .setFullMethodName(generateFullMethodName(SERVICE_NAME, "Resume"))
              .setSampledToLocalTracing(true)
              .setRequestMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  dev.turnkeep.v1.ResumeRequest.getDefaultInstance()))
              .setResponseMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  dev.turnkeep.v1.ResumeResponse.getDefaultInstance()))
              .setSchemaDescriptor(new AgentRuntimeServiceMethodDescriptorSupplier("Resume"))
              .build();
        }
      }
    }
    return getResumeMethod;
  }

  private static volatile io.grpc.MethodDescriptor<dev.turnkeep.v1.InterruptRequest,
      dev.turnkeep.v1.InterruptResponse> getInterruptMethod;

  @io.grpc.stub.annotations.RpcMethod(
      fullMethodName = SERVICE_NAME + '/' + "Interrupt",
      requestType = dev.turnkeep.v1.InterruptRequest.class,
      responseType = dev.turnkeep.v1.InterruptResponse.class,
      methodType = io.grpc.MethodDescriptor.MethodType.UNARY)
  public static io.grpc.MethodDescriptor<dev.turnkeep.v1.InterruptRequest,
      dev.turnkeep.v1.InterruptResponse> getInterruptMethod() {
    io.grpc.MethodDescriptor<dev.turnkeep.v1.InterruptRequest, dev.turnkeep.v1.InterruptResponse> getInterruptMethod;
    if ((getInterruptMethod = AgentRuntimeServiceGrpc.getInterruptMethod) == null) {
      synchronized (AgentRuntimeServiceGrpc.class) {
        if ((getInterruptMethod = AgentRuntimeServiceGrpc.getInterruptMethod) == null) {
          AgentRuntimeServiceGrpc.getInterruptMethod = getInterruptMethod =
              io.grpc.MethodDescriptor.<dev.turnkeep.v1.InterruptRequest, dev.turnkeep.v1.InterruptResponse>newBuilder()
              .setType(io.grpc.MethodDescriptor.MethodType.UNARY)
              .setFullMethodName(generateFullMethodName(SERVICE_NAME, "Interrupt"))
              .setSampledToLocalTracing(true)
              .setRequestMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  dev.turnkeep.v1.InterruptRequest.getDefaultInstance()))
              .setResponseMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  dev.turnkeep.v1.InterruptResponse.getDefaultInstance()))
              .setSchemaDescriptor(new AgentRuntimeServiceMethodDescriptorSupplier("Interrupt"))
              .build();
        }
      }
    }
    return getInterruptMethod;
  }

  private static volatile io.grpc.MethodDescriptor<dev.turnkeep.v1.AbortAttemptRequest,
      dev.turnkeep.v1.AbortAttemptResponse> getAbortAttemptMethod;

  @io.grpc.stub.annotations.RpcMethod(
      fullMethodName = SERVICE_NAME + '/' + "AbortAttempt",
      requestType = dev.turnkeep.v1.AbortAttemptRequest.class,
      responseType = dev.turnkeep.v1.AbortAttemptResponse.class,
      methodType = io.grpc.MethodDescriptor.MethodType.UNARY)
  public static io.grpc.MethodDescriptor<dev.turnkeep.v1.AbortAttemptRequest,
      dev.turnkeep.v1.AbortAttemptResponse> getAbortAttemptMethod() {
    io.grpc.MethodDescriptor<dev.turnkeep.v1.AbortAttemptRequest, dev.turnkeep.v1.AbortAttemptResponse> getAbortAttemptMethod;
    if ((getAbortAttemptMethod = AgentRuntimeServiceGrpc.getAbortAttemptMethod) == null) {
      synchronized (AgentRuntimeServiceGrpc.class) {
        if ((getAbortAttemptMethod = AgentRuntimeServiceGrpc.getAbortAttemptMethod) == null) {
          AgentRuntimeServiceGrpc.getAbortAttemptMethod = getAbortAttemptMethod =
              io.grpc.MethodDescriptor.<dev.turnkeep.v1.AbortAttemptRequest, dev.turnkeep.v1.AbortAttemptResponse>newBuilder()
              .setType(io.grpc.MethodDescriptor.MethodType.UNARY)
              .setFullMethodName(generateFullMethodName(SERVICE_NAME, "AbortAttempt"))
              .setSampledToLocalTracing(true)
              .setRequestMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  dev.turnkeep.v1.AbortAttemptRequest.getDefaultInstance()))
              .setResponseMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  dev.turnkeep.v1.AbortAttemptResponse.getDefaultInstance()))
              .setSchemaDescriptor(new AgentRuntimeServiceMethodDescriptorSupplier("AbortAttempt"))
              .build();
        }
      }
    }
    return getAbortAttemptMethod;
  }

  private static volatile io.grpc.MethodDescriptor<dev.turnkeep.v1.StopRequest,
      dev.turnkeep.v1.StopResponse> getStopMethod;

  @io.grpc.stub.annotations.RpcMethod(
      fullMethodName = SERVICE_NAME + '/' + "Stop",
      requestType = dev.turnkeep.v1.StopRequest.class,
      responseType = dev.turnkeep.v1.StopResponse.class,
      methodType = io.grpc.MethodDescriptor.MethodType.UNARY)
  public static io.grpc.MethodDescriptor<dev.turnkeep.v1.StopRequest,
      dev.turnkeep.v1.StopResponse> getStopMethod() {
    io.grpc.MethodDescriptor<dev.turnkeep.v1.StopRequest, dev.turnkeep.v1.StopResponse> getStopMethod;
    if ((getStopMethod = AgentRuntimeServiceGrpc.getStopMethod) == null) {
      synchronized (AgentRuntimeServiceGrpc.class) {
        if ((getStopMethod = AgentRuntimeServiceGrpc.getStopMethod) == null) {
          AgentRuntimeServiceGrpc.getStopMethod = getStopMethod =
              io.grpc.MethodDescriptor.<dev.turnkeep.v1.StopRequest, dev.turnkeep.v1.StopResponse>newBuilder()
              .setType(io.grpc.MethodDescriptor.MethodType.UNARY)
              .setFullMethodName(generateFullMethodName(SERVICE_NAME, "Stop"))
              .setSampledToLocalTracing(true)
              .setRequestMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  dev.turnkeep.v1.StopRequest.getDefaultInstance()))
              .setResponseMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  dev.turnkeep.v1.StopResponse.getDefaultInstance()))
              .setSchemaDescriptor(new AgentRuntimeServiceMethodDescriptorSupplier("Stop"))
              .build();
        }
      }
    }
    return getStopMethod;
  }

  private static volatile io.grpc.MethodDescriptor<dev.turnkeep.v1.ReleaseSessionRequest,
      dev.turnkeep.v1.ReleaseSessionResponse> getReleaseSessionMethod;

  @io.grpc.stub.annotations.RpcMethod(
      fullMethodName = SERVICE_NAME + '/' + "ReleaseSession",
      requestType = dev.turnkeep.v1.ReleaseSessionRequest.class,
      responseType = dev.turnkeep.v1.ReleaseSessionResponse.class,
      methodType = io.grpc.MethodDescriptor.MethodType.UNARY)
  public static io.grpc.MethodDescriptor<dev.turnkeep.v1.ReleaseSessionRequest,
      dev.turnkeep.v1.ReleaseSessionResponse> getReleaseSessionMethod() {
    io.grpc.MethodDescriptor<dev.turnkeep.v1.ReleaseSessionRequest, dev.turnkeep.v1.ReleaseSessionResponse> getReleaseSessionMethod;
    if ((getReleaseSessionMethod = AgentRuntimeServiceGrpc.getReleaseSessionMethod) == null) {
      synchronized (AgentRuntimeServiceGrpc.class) {
        if ((getReleaseSessionMethod = AgentRuntimeServiceGrpc.getReleaseSessionMethod) == null) {
          AgentRuntimeServiceGrpc.getReleaseSessionMethod = getReleaseSessionMethod =
              io.grpc.MethodDescriptor.<dev.turnkeep.v1.ReleaseSessionRequest, dev.turnkeep.v1.ReleaseSessionResponse>newBuilder()
              .setType(io.grpc.MethodDescriptor.MethodType.UNARY)
              .setFullMethodName(generateFullMethodName(SERVICE_NAME, "ReleaseSession"))
              .setSampledToLocalTracing(true)
              .setRequestMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  dev.turnkeep.v1.ReleaseSessionRequest.getDefaultInstance()))
              .setResponseMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  dev.turnkeep.v1.ReleaseSessionResponse.getDefaultInstance()))
              .setSchemaDescriptor(new AgentRuntimeServiceMethodDescriptorSupplier("ReleaseSession"))
              .build();
        }
      }
    }
    return getReleaseSessionMethod;
  }

  private static volatile io.grpc.MethodDescriptor<dev.turnkeep.v1.SubmitToolResultRequest,
      dev.turnkeep.v1.SubmitToolResultResponse> getSubmitToolResultMethod;

  @io.grpc.stub.annotations.RpcMethod(
      fullMethodName = SERVICE_NAME + '/' + "SubmitToolResult",
      requestType = dev.turnkeep.v1.SubmitToolResultRequest.class,
      responseType = dev.turnkeep.v1.SubmitToolResultResponse.class,
      methodType = io.grpc.MethodDescriptor.MethodType.UNARY)
  public static io.grpc.MethodDescriptor<dev.turnkeep.v1.SubmitToolResultRequest,
      dev.turnkeep.v1.SubmitToolResultResponse> getSubmitToolResultMethod() {
    io.grpc.MethodDescriptor<dev.turnkeep.v1.SubmitToolResultRequest, dev.turnkeep.v1.SubmitToolResultResponse> getSubmitToolResultMethod;
    if ((getSubmitToolResultMethod = AgentRuntimeServiceGrpc.getSubmitToolResultMethod) == null) {
      synchronized (AgentRuntimeServiceGrpc.class) {
        if ((getSubmitToolResultMethod = AgentRuntimeServiceGrpc.getSubmitToolResultMethod) == null) {
          AgentRuntimeServiceGrpc.getSubmitToolResultMethod = getSubmitToolResultMethod =
              io.grpc.MethodDescriptor.<dev.turnkeep.v1.SubmitToolResultRequest, dev.turnkeep.v1.SubmitToolResultResponse>newBuilder()
              .setType(io.grpc.MethodDescriptor.MethodType.UNARY)
              .setFullMethodName(generateFullMethodName(SERVICE_NAME, "SubmitToolResult"))
              .setSampledToLocalTracing(true)
              .setRequestMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  dev.turnkeep.v1.SubmitToolResultRequest.getDefaultInstance()))
              .setResponseMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  dev.turnkeep.v1.SubmitToolResultResponse.getDefaultInstance()))
              .setSchemaDescriptor(new AgentRuntimeServiceMethodDescriptorSupplier("SubmitToolResult"))
              .build();
        }
      }
    }
    return getSubmitToolResultMethod;
  }

  private static volatile io.grpc.MethodDescriptor<dev.turnkeep.v1.ConfirmToolCallRequest,
      dev.turnkeep.v1.ConfirmToolCallResponse> getConfirmToolCallMethod;

  @io.grpc.stub.annotations.RpcMethod(
      fullMethodName = SERVICE_NAME + '/' + "ConfirmToolCall",
      requestType = dev.turnkeep.v1.ConfirmToolCallRequest.class,
      responseType = dev.turnkeep.v1.ConfirmToolCallResponse.class,
      methodType = io.grpc.MethodDescriptor.MethodType.UNARY)
  public static io.grpc.MethodDescriptor<dev.turnkeep.v1.ConfirmToolCallRequest,
      dev.turnkeep.v1.ConfirmToolCallResponse> getConfirmToolCallMethod() {
    io.grpc.MethodDescriptor<dev.turnkeep.v1.ConfirmToolCallRequest, dev.turnkeep.v1.ConfirmToolCallResponse> getConfirmToolCallMethod;
    if ((getConfirmToolCallMethod = AgentRuntimeServiceGrpc.getConfirmToolCallMethod) == null) {
      synchronized (AgentRuntimeServiceGrpc.class) {
        if ((getConfirmToolCallMethod = AgentRuntimeServiceGrpc.getConfirmToolCallMethod) == null) {
          AgentRuntimeServiceGrpc.getConfirmToolCallMethod = getConfirmToolCallMethod =
              io.grpc.MethodDescriptor.<dev.turnkeep.v1.ConfirmToolCallRequest, dev.turnkeep.v1.ConfirmToolCallResponse>newBuilder()
              .setType(io.grpc.MethodDescriptor.MethodType.UNARY)
              .setFullMethodName(generateFullMethodName(SERVICE_NAME, "ConfirmToolCall"))
              .setSampledToLocalTracing(true)
              .setRequestMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  dev.turnkeep.v1.ConfirmToolCallRequest.getDefaultInstance()))
              .setResponseMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  dev.turnkeep.v1.ConfirmToolCallResponse.getDefaultInstance()))
              .setSchemaDescriptor(new AgentRuntimeServiceMethodDescriptorSupplier("ConfirmToolCall"))
              .build();
        }
      }
    }
    return getConfirmToolCallMethod;
  }

  private static volatile io.grpc.MethodDescriptor<dev.turnkeep.v1.ListSessionsRequest,
      dev.turnkeep.v1.ListSessionsResponse> getListSessionsMethod;

  @io.grpc.stub.annotations.RpcMethod(
      fullMethodName = SERVICE_NAME + '/' + "ListSessions",
      requestType = dev.turnkeep.v1.ListSessionsRequest.class,
      responseType = dev.turnkeep.v1.ListSessionsResponse.class,
      methodType = io.grpc.MethodDescriptor.MethodType.UNARY)
  public static io.grpc.MethodDescriptor<dev.turnkeep.v1.ListSessionsRequest,
      dev.turnkeep.v1.ListSessionsResponse> getListSessionsMethod() {
    io.grpc.MethodDescriptor<dev.turnkeep.v1.ListSessionsRequest, dev.turnkeep.v1.ListSessionsResponse> getListSessionsMethod;
    if ((getListSessionsMethod = AgentRuntimeServiceGrpc.getListSessionsMethod) == null) {
      synchronized (AgentRuntimeServiceGrpc.class) {
        if ((getListSessionsMethod = AgentRuntimeServiceGrpc.getListSessionsMethod) == null) {
          AgentRuntimeServiceGrpc.getListSessionsMethod = getListSessionsMethod =
              io.grpc.MethodDescriptor.<dev.turnkeep.v1.ListSessionsRequest, dev.turnkeep.v1.ListSessionsResponse>newBuilder()
              .setType(io.grpc.MethodDescriptor.MethodType.UNARY)
              .setFullMethodName(generateFullMethodName(SERVICE_NAME, "ListSessions"))
              .setSampledToLocalTracing(true)
              .setRequestMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  dev.turnkeep.v1.ListSessionsRequest.getDefaultInstance()))
              .setResponseMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  dev.turnkeep.v1.ListSessionsResponse.getDefaultInstance()))
              .setSchemaDescriptor(new AgentRuntimeServiceMethodDescriptorSupplier("ListSessions"))
              .build();
        }
      }
    }
    return getListSessionsMethod;
  }

  private static volatile io.grpc.MethodDescriptor<dev.turnkeep.v1.ListEventsRequest,
      dev.turnkeep.v1.ListEventsResponse> getListEventsMethod;

  @io.grpc.stub.annotations.RpcMethod(
      fullMethodName = SERVICE_NAME + '/' + "ListEvents",
      requestType = dev.turnkeep.v1.ListEventsRequest.class,
      responseType = dev.turnkeep.v1.ListEventsResponse.class,
      methodType = io.grpc.MethodDescriptor.MethodType.UNARY)
  public static io.grpc.MethodDescriptor<dev.turnkeep.v1.ListEventsRequest,
      dev.turnkeep.v1.ListEventsResponse> getListEventsMethod() {
    io.grpc.MethodDescriptor<dev.turnkeep.v1.ListEventsRequest, dev.turnkeep.v1.ListEventsResponse> getListEventsMethod;
    if ((getListEventsMethod = AgentRuntimeServiceGrpc.getListEventsMethod) == null) {
      synchronized (AgentRuntimeServiceGrpc.class) {
        if ((getListEventsMethod = AgentRuntimeServiceGrpc.getListEventsMethod) == null) {
          AgentRuntimeServiceGrpc.getListEventsMethod = getListEventsMethod =
              io.grpc.MethodDescriptor.<dev.turnkeep.v1.ListEventsRequest, dev.turnkeep.v1.ListEventsResponse>newBuilder()
              .setType(io.grpc.MethodDescriptor.MethodType.UNARY)
              .setFullMethodName(generateFullMethodName(SERVICE_NAME, "ListEvents"))
              .setSampledToLocalTracing(true)
              .setRequestMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  dev.turnkeep.v1.ListEventsRequest.getDefaultInstance()))
              .setResponseMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  dev.turnkeep.v1.ListEventsResponse.getDefaultInstance()))
              .setSchemaDescriptor(new AgentRuntimeServiceMethodDescriptorSupplier("ListEvents"))
              .build();
        }
      }
    }
    return getListEventsMethod;
  }

  private static volatile io.grpc.MethodDescriptor<dev.turnkeep.v1.ReadBlobRequest,
      dev.turnkeep.v1.ReadBlobResponse> getReadBlobMethod;

  @io.grpc.stub.annotations.RpcMethod(
      fullMethodName = SERVICE_NAME + '/' + "ReadBlob",
      requestType = dev.turnkeep.v1.ReadBlobRequest.class,
      responseType = dev.turnkeep.v1.ReadBlobResponse.class,
      methodType = io.grpc.MethodDescriptor.MethodType.SERVER_STREAMING)
  public static io.grpc.MethodDescriptor<dev.turnkeep.v1.ReadBlobRequest,
      dev.turnkeep.v1.ReadBlobResponse> getReadBlobMethod() {
    io.grpc.MethodDescriptor<dev.turnkeep.v1.ReadBlobRequest, dev.turnkeep.v1.ReadBlobResponse> getReadBlobMethod;
    if ((getReadBlobMethod = AgentRuntimeServiceGrpc.getReadBlobMethod) == null) {
      synchronized (AgentRuntimeServiceGrpc.class) {
        if ((getReadBlobMethod = AgentRuntimeServiceGrpc.getReadBlobMethod) == null) {
          AgentRuntimeServiceGrpc.getReadBlobMethod = getReadBlobMethod =
              io.grpc.MethodDescriptor.<dev.turnkeep.v1.ReadBlobRequest, dev.turnkeep.v1.ReadBlobResponse>newBuilder()
              .setType(io.grpc.MethodDescriptor.MethodType.SERVER_STREAMING)
              .setFullMethodName(generateFullMethodName(SERVICE_NAME, "ReadBlob"))
              .setSampledToLocalTracing(true)
              .setRequestMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  dev.turnkeep.v1.ReadBlobRequest.getDefaultInstance()))
              .setResponseMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  dev.turnkeep.v1.ReadBlobResponse.getDefaultInstance()))
              .setSchemaDescriptor(new AgentRuntimeServiceMethodDescriptorSupplier("ReadBlob"))
              .build();
        }
      }
    }
    return getReadBlobMethod;
  }

  private static volatile io.grpc.MethodDescriptor<dev.turnkeep.v1.ForkSessionRequest,
      dev.turnkeep.v1.ForkSessionResponse> getForkSessionMethod;

  @io.grpc.stub.annotations.RpcMethod(
      fullMethodName = SERVICE_NAME + '/' + "ForkSession",
      requestType = dev.turnkeep.v1.ForkSessionRequest.class,
      responseType = dev.turnkeep.v1.ForkSessionResponse.class,
      methodType = io.grpc.MethodDescriptor.MethodType.UNARY)
  public static io.grpc.MethodDescriptor<dev.turnkeep.v1.ForkSessionRequest,
      dev.turnkeep.v1.ForkSessionResponse> getForkSessionMethod() {
    io.grpc.MethodDescriptor<dev.turnkeep.v1.ForkSessionRequest, dev.turnkeep.v1.ForkSessionResponse> getForkSessionMethod;
    if ((getForkSessionMethod = AgentRuntimeServiceGrpc.getForkSessionMethod) == null) {
      synchronized (AgentRuntimeServiceGrpc.class) {
        if ((getForkSessionMethod = AgentRuntimeServiceGrpc.getForkSessionMethod) == null) {
          AgentRuntimeServiceGrpc.getForkSessionMethod = getForkSessionMethod =
              io.grpc.MethodDescriptor.<dev.turnkeep.v1.ForkSessionRequest, dev.turnkeep.v1.ForkSessionResponse>newBuilder()
              .setType(io.grpc.MethodDescriptor.MethodType.UNARY)
              .setFullMethodName(generateFullMethodName(SERVICE_NAME, "ForkSession"))
              .setSampledToLocalTracing(true)
              .setRequestMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  dev.turnkeep.v1.ForkSessionRequest.getDefaultInstance()))
              .setResponseMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  dev.turnkeep.v1.ForkSessionResponse.getDefaultInstance()))
              .setSchemaDescriptor(new AgentRuntimeServiceMethodDescriptorSupplier("ForkSession"))
              .build();
        }
      }
    }
    return getForkSessionMethod;
  }

  private static volatile io.grpc.MethodDescriptor<dev.turnkeep.v1.ListAgentsRequest,
      dev.turnkeep.v1.ListAgentsResponse> getListAgentsMethod;

  @io.grpc.stub.annotations.RpcMethod(
      fullMethodName = SERVICE_NAME + '/' + "ListAgents",
      requestType = dev.turnkeep.v1.ListAgentsRequest.class,
      responseType = dev.turnkeep.v1.ListAgentsResponse.class,
      methodType = io.grpc.MethodDescriptor.MethodType.UNARY)
  public static io.grpc.MethodDescriptor<dev.turnkeep.v1.ListAgentsRequest,
      dev.turnkeep.v1.ListAgentsResponse> getListAgentsMethod() {
    io.grpc.MethodDescriptor<dev.turnkeep.v1.ListAgentsRequest, dev.turnkeep.v1.ListAgentsResponse> getListAgentsMethod;
    if ((getListAgentsMethod = AgentRuntimeServiceGrpc.getListAgentsMethod) == null) {
      synchronized (AgentRuntimeServiceGrpc.class) {
        if ((getListAgentsMethod = AgentRuntimeServiceGrpc.getListAgentsMethod) == null) {
          AgentRuntimeServiceGrpc.getListAgentsMethod = getListAgentsMethod =
              io.grpc.MethodDescriptor.<dev.turnkeep.v1.ListAgentsRequest, dev.turnkeep.v1.ListAgentsResponse>newBuilder()
              .setType(io.grpc.MethodDescriptor.MethodType.UNARY)
              .setFullMethodName(generateFullMethodName(SERVICE_NAME, "ListAgents"))
              .setSampledToLocalTracing(true)
              .setRequestMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  dev.turnkeep.v1.ListAgentsRequest.getDefaultInstance()))
              .setResponseMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  dev.turnkeep.v1.ListAgentsResponse.getDefaultInstance()))
              .setSchemaDescriptor(new AgentRuntimeServiceMethodDescriptorSupplier("ListAgents"))
              .build();
        }
      }
    }
    return getListAgentsMethod;
  }

  private static volatile io.grpc.MethodDescriptor<dev.turnkeep.v1.ListBackendsRequest,
      dev.turnkeep.v1.ListBackendsResponse> getListBackendsMethod;

  @io.grpc.stub.annotations.RpcMethod(
      fullMethodName = SERVICE_NAME + '/' + "ListBackends",
      requestType = dev.turnkeep.v1.ListBackendsRequest.class,
      responseType = dev.turnkeep.v1.ListBackendsResponse.class,
      methodType = io.grpc.MethodDescriptor.MethodType.UNARY)
  public static io.grpc.MethodDescriptor<dev.turnkeep.v1.ListBackendsRequest,
      dev.turnkeep.v1.ListBackendsResponse> getListBackendsMethod() {
    io.grpc.MethodDescriptor<dev.turnkeep.v1.ListBackendsRequest, dev.turnkeep.v1.ListBackendsResponse> getListBackendsMethod;
    if ((getListBackendsMethod = AgentRuntimeServiceGrpc.getListBackendsMethod) == null) {
      synchronized (AgentRuntimeServiceGrpc.class) {
        if ((getListBackendsMethod = AgentRuntimeServiceGrpc.getListBackendsMethod) == null) {
          AgentRuntimeServiceGrpc.getListBackendsMethod = getListBackendsMethod =
              io.grpc.MethodDescriptor.<dev.turnkeep.v1.ListBackendsRequest, dev.turnkeep.v1.ListBackendsResponse>newBuilder()
              .setType(io.grpc.MethodDescriptor.MethodType.UNARY)
              .setFullMethodName(generateFullMethodName(SERVICE_NAME, "ListBackends"))
              .setSampledToLocalTracing(true)
              .setRequestMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  dev.turnkeep.v1.ListBackendsRequest.getDefaultInstance()))
              .setResponseMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  dev.turnkeep.v1.ListBackendsResponse.getDefaultInstance()))
              .setSchemaDescriptor(new AgentRuntimeServiceMethodDescriptorSupplier("ListBackends"))
              .build();
        }
      }
    }
    return getListBackendsMethod;
  }

  /**
   * Creates a new async stub that supports all call types for the service
   */
  public static AgentRuntimeServiceStub newStub(io.grpc.Channel channel) {
    io.grpc.stub.AbstractStub.StubFactory<AgentRuntimeServiceStub> factory =
      new io.grpc.stub.AbstractStub.StubFactory<AgentRuntimeServiceStub>() {
        @java.lang.Override
        public AgentRuntimeServiceStub newStub(io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
          return new AgentRuntimeServiceStub(channel, callOptions);
        }
      };
    return AgentRuntimeServiceStub.newStub(factory, channel);
  }

  /**
   * Creates a new blocking-style stub that supports all types of calls on the service
   */
  public static AgentRuntimeServiceBlockingV2Stub newBlockingV2Stub(
      io.grpc.Channel channel) {
    io.grpc.stub.AbstractStub.StubFactory<AgentRuntimeServiceBlockingV2Stub> factory =
      new io.grpc.stub.AbstractStub.StubFactory<AgentRuntimeServiceBlockingV2Stub>() {
        @java.lang.Override
        public AgentRuntimeServiceBlockingV2Stub newStub(io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
          return new AgentRuntimeServiceBlockingV2Stub(channel, callOptions);
        }
      };
    return AgentRuntimeServiceBlockingV2Stub.newStub(factory, channel);
  }

  /**
   * Creates a new blocking-style stub that supports unary and streaming output calls on the service
   */
  public static AgentRuntimeServiceBlockingStub newBlockingStub(
      io.grpc.Channel channel) {
    io.grpc.stub.AbstractStub.StubFactory<AgentRuntimeServiceBlockingStub> factory =
      new io.grpc.stub.AbstractStub.StubFactory<AgentRuntimeServiceBlockingStub>() {
        @java.lang.Override
        public AgentRuntimeServiceBlockingStub newStub(io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
          return new AgentRuntimeServiceBlockingStub(channel, callOptions);
        }
      };
    return AgentRuntimeServiceBlockingStub.newStub(factory, channel);
  }

  /**
   * Creates a new ListenableFuture-style stub that supports unary calls on the service
   */
  public static AgentRuntimeServiceFutureStub newFutureStub(
      io.grpc.Channel channel) {
    io.grpc.stub.AbstractStub.StubFactory<AgentRuntimeServiceFutureStub> factory =
      new io.grpc.stub.AbstractStub.StubFactory<AgentRuntimeServiceFutureStub>() {
        @java.lang.Override
        public AgentRuntimeServiceFutureStub newStub(io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
          return new AgentRuntimeServiceFutureStub(channel, callOptions);
        }
      };
    return AgentRuntimeServiceFutureStub.newStub(factory, channel);
  }

  /**
   * <pre>
   * Runs agents.
   * A status describes the call; how a turn ended is in `AgentResult`. A call that returned OK has committed its change
   * to disk, and a refused one has changed nothing. Any call may be INVALID_ARGUMENT for a malformed field, NOT_FOUND
   * for an unknown session, RESOURCE_EXHAUSTED past a limit, or UNAVAILABLE; `ErrorReason` lists every cause.
   * </pre>
   */
  public interface AsyncService {

    /**
     * <pre>
     * Starts a turn, and returns when it ends or needs the caller (a tool result, an approval, or `Resume`). Behind a
     * turn that needs the caller it returns as queued, with `blocked_by_turn_id`. Ending the call leaves the turn
     * running. FAILED_PRECONDITION if the session is stopped or the provider not set up; ABORTED by `on_busy` or
     * `attempt`; ALREADY_EXISTS for a `request_id` that was used with other content.
     * </pre>
     */
    default void run(dev.turnkeep.v1.RunRequest request,
        io.grpc.stub.StreamObserver<dev.turnkeep.v1.RunResponse> responseObserver) {
      io.grpc.stub.ServerCalls.asyncUnimplementedUnaryCall(getRunMethod(), responseObserver);
    }

    /**
     * <pre>
     * Starts a turn and streams its events through `turn_finished`, staying open while it waits. A stream that is cut
     * short ends with an error, never with OK. Refused as `Run` is.
     * </pre>
     */
    default void runStream(dev.turnkeep.v1.RunStreamRequest request,
        io.grpc.stub.StreamObserver<dev.turnkeep.v1.RunStreamResponse> responseObserver) {
      io.grpc.stub.ServerCalls.asyncUnimplementedUnaryCall(getRunStreamMethod(), responseObserver);
    }

    /**
     * <pre>
     * Starts a turn, and returns once it is stored. Refused as `Run` is.
     * </pre>
     */
    default void start(dev.turnkeep.v1.StartRequest request,
        io.grpc.stub.StreamObserver<dev.turnkeep.v1.StartResponse> responseObserver) {
      io.grpc.stub.ServerCalls.asyncUnimplementedUnaryCall(getStartMethod(), responseObserver);
    }

    /**
     * <pre>
     * Makes an idle session, or returns the one that has this key.
     * </pre>
     */
    default void createSession(dev.turnkeep.v1.CreateSessionRequest request,
        io.grpc.stub.StreamObserver<dev.turnkeep.v1.CreateSessionResponse> responseObserver) {
      io.grpc.stub.ServerCalls.asyncUnimplementedUnaryCall(getCreateSessionMethod(), responseObserver);
    }

    /**
     * <pre>
     * Admits a message to an existing session. Refused as `Run` is, and a refused message leaves no trace.
     * </pre>
     */
    default void sendMessage(dev.turnkeep.v1.SendMessageRequest request,
        io.grpc.stub.StreamObserver<dev.turnkeep.v1.SendMessageResponse> responseObserver) {
      io.grpc.stub.ServerCalls.asyncUnimplementedUnaryCall(getSendMessageMethod(), responseObserver);
    }

    /**
     * <pre>
     * Returns when the turn has ended, or needs the caller and has changed since the cursor. NOT_FOUND if there is no
     * such turn; OUT_OF_RANGE for a cursor past the end of the log.
     * </pre>
     */
    default void wait(dev.turnkeep.v1.WaitRequest request,
        io.grpc.stub.StreamObserver<dev.turnkeep.v1.WaitResponse> responseObserver) {
      io.grpc.stub.ServerCalls.asyncUnimplementedUnaryCall(getWaitMethod(), responseObserver);
    }

    /**
     * <pre>
     * Replays the log after the cursor, then goes live, with no gap and no repeat. OUT_OF_RANGE for a cursor past the
     * end of the log. A stream that is cut short ends with an error, never with OK.
     * </pre>
     */
    default void watch(dev.turnkeep.v1.WatchRequest request,
        io.grpc.stub.StreamObserver<dev.turnkeep.v1.WatchResponse> responseObserver) {
      io.grpc.stub.ServerCalls.asyncUnimplementedUnaryCall(getWatchMethod(), responseObserver);
    }

    /**
     * <pre>
     * Says where a session stands.
     * </pre>
     */
    default void status(dev.turnkeep.v1.StatusRequest request,
        io.grpc.stub.StreamObserver<dev.turnkeep.v1.StatusResponse> responseObserver) {
      io.grpc.stub.ServerCalls.asyncUnimplementedUnaryCall(getStatusMethod(), responseObserver);
    }

    /**
     * <pre>
     * Lets the call in flight finish and starts nothing new; the state is paused only once that is true. A waiting turn
     * pauses at once, and still takes answers. A repeat is a no-op. FAILED_PRECONDITION with no active turn.
     * </pre>
     */
    default void pause(dev.turnkeep.v1.PauseRequest request,
        io.grpc.stub.StreamObserver<dev.turnkeep.v1.PauseResponse> responseObserver) {
      io.grpc.stub.ServerCalls.asyncUnimplementedUnaryCall(getPauseMethod(), responseObserver);
    }

    /**
     * <pre>
     * Continues a paused turn, or withdraws a pause not yet reached. On a running turn, a no-op. FAILED_PRECONDITION
     * with no active turn.
     * </pre>
     */
    default void resume(dev.turnkeep.v1.ResumeRequest request,
        io.grpc.stub.StreamObserver<dev.turnkeep.v1.ResumeResponse> responseObserver) {
      io.grpc.stub.ServerCalls.asyncUnimplementedUnaryCall(getResumeMethod(), responseObserver);
    }

    /**
     * <pre>
     * Ends one turn, and returns once its `turn_finished` is stored. Partial text is kept unless the server running the
     * turn does not answer. Queued turns go on.
     * </pre>
     */
    default void interrupt(dev.turnkeep.v1.InterruptRequest request,
        io.grpc.stub.StreamObserver<dev.turnkeep.v1.InterruptResponse> responseObserver) {
      io.grpc.stub.ServerCalls.asyncUnimplementedUnaryCall(getInterruptMethod(), responseObserver);
    }

    /**
     * <pre>
     * Interrupts only a turn that matches everything given; a stale abort is a no-op. The abort is remembered, so a
     * `Start` of that attempt that arrives later is ABORTED.
     * </pre>
     */
    default void abortAttempt(dev.turnkeep.v1.AbortAttemptRequest request,
        io.grpc.stub.StreamObserver<dev.turnkeep.v1.AbortAttemptResponse> responseObserver) {
      io.grpc.stub.ServerCalls.asyncUnimplementedUnaryCall(getAbortAttemptMethod(), responseObserver);
    }

    /**
     * <pre>
     * Ends the active and queued turns. The session stays readable and takes no more messages. A repeat is a no-op.
     * </pre>
     */
    default void stop(dev.turnkeep.v1.StopRequest request,
        io.grpc.stub.StreamObserver<dev.turnkeep.v1.StopResponse> responseObserver) {
      io.grpc.stub.ServerCalls.asyncUnimplementedUnaryCall(getStopMethod(), responseObserver);
    }

    /**
     * <pre>
     * Stops the session, then deletes its events, blobs, queued calls, subagents and key. No late write brings it back.
     * Forks, backups and providers' copies are out of its reach. An unknown id is OK, with `released` false.
     * </pre>
     */
    default void releaseSession(dev.turnkeep.v1.ReleaseSessionRequest request,
        io.grpc.stub.StreamObserver<dev.turnkeep.v1.ReleaseSessionResponse> responseObserver) {
      io.grpc.stub.ServerCalls.asyncUnimplementedUnaryCall(getReleaseSessionMethod(), responseObserver);
    }

    /**
     * <pre>
     * Answers tool calls, all or none. The same result again is a no-op, and another is ALREADY_EXISTS. A result for a
     * call already settled as unknown is stored as `late_tool_result`. NOT_FOUND for an unknown id; FAILED_PRECONDITION
     * for a call that was never handed out.
     * </pre>
     */
    default void submitToolResult(dev.turnkeep.v1.SubmitToolResultRequest request,
        io.grpc.stub.StreamObserver<dev.turnkeep.v1.SubmitToolResultResponse> responseObserver) {
      io.grpc.stub.ServerCalls.asyncUnimplementedUnaryCall(getSubmitToolResultMethod(), responseObserver);
    }

    /**
     * <pre>
     * Answers an approval. A gated call is handed out only once allowed; a denial reaches the model as an error result.
     * The same decision again is a no-op. NOT_FOUND for an unknown id; FAILED_PRECONDITION after a different decision,
     * or for a call that does not wait for one.
     * </pre>
     */
    default void confirmToolCall(dev.turnkeep.v1.ConfirmToolCallRequest request,
        io.grpc.stub.StreamObserver<dev.turnkeep.v1.ConfirmToolCallResponse> responseObserver) {
      io.grpc.stub.ServerCalls.asyncUnimplementedUnaryCall(getConfirmToolCallMethod(), responseObserver);
    }

    /**
     * <pre>
     * Lists the caller's sessions, newest first.
     * </pre>
     */
    default void listSessions(dev.turnkeep.v1.ListSessionsRequest request,
        io.grpc.stub.StreamObserver<dev.turnkeep.v1.ListSessionsResponse> responseObserver) {
      io.grpc.stub.ServerCalls.asyncUnimplementedUnaryCall(getListSessionsMethod(), responseObserver);
    }

    /**
     * <pre>
     * Reads a page of stored events. OUT_OF_RANGE for a cursor past the end of the log.
     * </pre>
     */
    default void listEvents(dev.turnkeep.v1.ListEventsRequest request,
        io.grpc.stub.StreamObserver<dev.turnkeep.v1.ListEventsResponse> responseObserver) {
      io.grpc.stub.ServerCalls.asyncUnimplementedUnaryCall(getListEventsMethod(), responseObserver);
    }

    /**
     * <pre>
     * Streams a blob. NOT_FOUND if the session has no such blob.
     * </pre>
     */
    default void readBlob(dev.turnkeep.v1.ReadBlobRequest request,
        io.grpc.stub.StreamObserver<dev.turnkeep.v1.ReadBlobResponse> responseObserver) {
      io.grpc.stub.ServerCalls.asyncUnimplementedUnaryCall(getReadBlobMethod(), responseObserver);
    }

    /**
     * <pre>
     * Makes a new session with another's finished turns. It outlives its source. NOT_FOUND for an unknown turn;
     * FAILED_PRECONDITION if that turn has not ended, or none has.
     * </pre>
     */
    default void forkSession(dev.turnkeep.v1.ForkSessionRequest request,
        io.grpc.stub.StreamObserver<dev.turnkeep.v1.ForkSessionResponse> responseObserver) {
      io.grpc.stub.ServerCalls.asyncUnimplementedUnaryCall(getForkSessionMethod(), responseObserver);
    }

    /**
     * <pre>
     * Lists the named agents.
     * </pre>
     */
    default void listAgents(dev.turnkeep.v1.ListAgentsRequest request,
        io.grpc.stub.StreamObserver<dev.turnkeep.v1.ListAgentsResponse> responseObserver) {
      io.grpc.stub.ServerCalls.asyncUnimplementedUnaryCall(getListAgentsMethod(), responseObserver);
    }

    /**
     * <pre>
     * Probes the agent CLIs of the server that answers, all at once and with a time limit. It spends no tokens.
     * </pre>
     */
    default void listBackends(dev.turnkeep.v1.ListBackendsRequest request,
        io.grpc.stub.StreamObserver<dev.turnkeep.v1.ListBackendsResponse> responseObserver) {
      io.grpc.stub.ServerCalls.asyncUnimplementedUnaryCall(getListBackendsMethod(), responseObserver);
    }
  }

  /**
   * Base class for the server implementation of the service AgentRuntimeService.
   * <pre>
   * Runs agents.
   * A status describes the call; how a turn ended is in `AgentResult`. A call that returned OK has committed its change
   * to disk, and a refused one has changed nothing. Any call may be INVALID_ARGUMENT for a malformed field, NOT_FOUND
   * for an unknown session, RESOURCE_EXHAUSTED past a limit, or UNAVAILABLE; `ErrorReason` lists every cause.
   * </pre>
   */
  public static abstract class AgentRuntimeServiceImplBase
      implements io.grpc.BindableService, AsyncService {

    @java.lang.Override public final io.grpc.ServerServiceDefinition bindService() {
      return AgentRuntimeServiceGrpc.bindService(this);
    }
  }

  /**
   * A stub to allow clients to do asynchronous rpc calls to service AgentRuntimeService.
   * <pre>
   * Runs agents.
   * A status describes the call; how a turn ended is in `AgentResult`. A call that returned OK has committed its change
   * to disk, and a refused one has changed nothing. Any call may be INVALID_ARGUMENT for a malformed field, NOT_FOUND
   * for an unknown session, RESOURCE_EXHAUSTED past a limit, or UNAVAILABLE; `ErrorReason` lists every cause.
   * </pre>
   */
  public static final class AgentRuntimeServiceStub
      extends io.grpc.stub.AbstractAsyncStub<AgentRuntimeServiceStub> {
    private AgentRuntimeServiceStub(
        io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
      super(channel, callOptions);
    }

    @java.lang.Override
    protected AgentRuntimeServiceStub build(
        io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
      return new AgentRuntimeServiceStub(channel, callOptions);
    }

    /**
     * <pre>
     * Starts a turn, and returns when it ends or needs the caller (a tool result, an approval, or `Resume`). Behind a
     * turn that needs the caller it returns as queued, with `blocked_by_turn_id`. Ending the call leaves the turn
     * running. FAILED_PRECONDITION if the session is stopped or the provider not set up; ABORTED by `on_busy` or
     * `attempt`; ALREADY_EXISTS for a `request_id` that was used with other content.
     * </pre>
     */
    public void run(dev.turnkeep.v1.RunRequest request,
        io.grpc.stub.StreamObserver<dev.turnkeep.v1.RunResponse> responseObserver) {
      io.grpc.stub.ClientCalls.asyncUnaryCall(
          getChannel().newCall(getRunMethod(), getCallOptions()), request, responseObserver);
    }

    /**
     * <pre>
     * Starts a turn and streams its events through `turn_finished`, staying open while it waits. A stream that is cut
     * short ends with an error, never with OK. Refused as `Run` is.
     * </pre>
     */
    public void runStream(dev.turnkeep.v1.RunStreamRequest request,
        io.grpc.stub.StreamObserver<dev.turnkeep.v1.RunStreamResponse> responseObserver) {
      io.grpc.stub.ClientCalls.asyncServerStreamingCall(
          getChannel().newCall(getRunStreamMethod(), getCallOptions()), request, responseObserver);
    }

    /**
     * <pre>
     * Starts a turn, and returns once it is stored. Refused as `Run` is.
     * </pre>
     */
    public void start(dev.turnkeep.v1.StartRequest request,
        io.grpc.stub.StreamObserver<dev.turnkeep.v1.StartResponse> responseObserver) {
      io.grpc.stub.ClientCalls.asyncUnaryCall(
          getChannel().newCall(getStartMethod(), getCallOptions()), request, responseObserver);
    }

    /**
     * <pre>
     * Makes an idle session, or returns the one that has this key.
     * </pre>
     */
    public void createSession(dev.turnkeep.v1.CreateSessionRequest request,
        io.grpc.stub.StreamObserver<dev.turnkeep.v1.CreateSessionResponse> responseObserver) {
      io.grpc.stub.ClientCalls.asyncUnaryCall(
          getChannel().newCall(getCreateSessionMethod(), getCallOptions()), request, responseObserver);
    }

    /**
     * <pre>
     * Admits a message to an existing session. Refused as `Run` is, and a refused message leaves no trace.
     * </pre>
     */
    public void sendMessage(dev.turnkeep.v1.SendMessageRequest request,
        io.grpc.stub.StreamObserver<dev.turnkeep.v1.SendMessageResponse> responseObserver) {
      io.grpc.stub.ClientCalls.asyncUnaryCall(
          getChannel().newCall(getSendMessageMethod(), getCallOptions()), request, responseObserver);
    }

    /**
     * <pre>
     * Returns when the turn has ended, or needs the caller and has changed since the cursor. NOT_FOUND if there is no
     * such turn; OUT_OF_RANGE for a cursor past the end of the log.
     * </pre>
     */
    public void wait(dev.turnkeep.v1.WaitRequest request,
        io.grpc.stub.StreamObserver<dev.turnkeep.v1.WaitResponse> responseObserver) {
      io.grpc.stub.ClientCalls.asyncUnaryCall(
          getChannel().newCall(getWaitMethod(), getCallOptions()), request, responseObserver);
    }

    /**
     * <pre>
     * Replays the log after the cursor, then goes live, with no gap and no repeat. OUT_OF_RANGE for a cursor past the
     * end of the log. A stream that is cut short ends with an error, never with OK.
     * </pre>
     */
    public void watch(dev.turnkeep.v1.WatchRequest request,
        io.grpc.stub.StreamObserver<dev.turnkeep.v1.WatchResponse> responseObserver) {
      io.grpc.stub.ClientCalls.asyncServerStreamingCall(
          getChannel().newCall(getWatchMethod(), getCallOptions()), request, responseObserver);
    }

    /**
     * <pre>
     * Says where a session stands.
     * </pre>
     */
    public void status(dev.turnkeep.v1.StatusRequest request,
        io.grpc.stub.StreamObserver<dev.turnkeep.v1.StatusResponse> responseObserver) {
      io.grpc.stub.ClientCalls.asyncUnaryCall(
          getChannel().newCall(getStatusMethod(), getCallOptions()), request, responseObserver);
    }

    /**
     * <pre>
     * Lets the call in flight finish and starts nothing new; the state is paused only once that is true. A waiting turn
     * pauses at once, and still takes answers. A repeat is a no-op. FAILED_PRECONDITION with no active turn.
     * </pre>
     */
    public void pause(dev.turnkeep.v1.PauseRequest request,
        io.grpc.stub.StreamObserver<dev.turnkeep.v1.PauseResponse> responseObserver) {
      io.grpc.stub.ClientCalls.asyncUnaryCall(
          getChannel().newCall(getPauseMethod(), getCallOptions()), request, responseObserver);
    }

    /**
     * <pre>
     * Continues a paused turn, or withdraws a pause not yet reached. On a running turn, a no-op. FAILED_PRECONDITION
     * with no active turn.
     * </pre>
     */
    public void resume(dev.turnkeep.v1.ResumeRequest request,
        io.grpc.stub.StreamObserver<dev.turnkeep.v1.ResumeResponse> responseObserver) {
      io.grpc.stub.ClientCalls.asyncUnaryCall(
          getChannel().newCall(getResumeMethod(), getCallOptions()), request, responseObserver);
    }

    /**
     * <pre>
     * Ends one turn, and returns once its `turn_finished` is stored. Partial text is kept unless the server running the
     * turn does not answer. Queued turns go on.
     * </pre>
     */
    public void interrupt(dev.turnkeep.v1.InterruptRequest request,
        io.grpc.stub.StreamObserver<dev.turnkeep.v1.InterruptResponse> responseObserver) {
      io.grpc.stub.ClientCalls.asyncUnaryCall(
          getChannel().newCall(getInterruptMethod(), getCallOptions()), request, responseObserver);
    }

    /**
     * <pre>
     * Interrupts only a turn that matches everything given; a stale abort is a no-op. The abort is remembered, so a
     * `Start` of that attempt that arrives later is ABORTED.
     * </pre>
     */
    public void abortAttempt(dev.turnkeep.v1.AbortAttemptRequest request,
        io.grpc.stub.StreamObserver<dev.turnkeep.v1.AbortAttemptResponse> responseObserver) {
      io.grpc.stub.ClientCalls.asyncUnaryCall(
          getChannel().newCall(getAbortAttemptMethod(), getCallOptions()), request, responseObserver);
    }

    /**
     * <pre>
     * Ends the active and queued turns. The session stays readable and takes no more messages. A repeat is a no-op.
     * </pre>
     */
    public void stop(dev.turnkeep.v1.StopRequest request,
        io.grpc.stub.StreamObserver<dev.turnkeep.v1.StopResponse> responseObserver) {
      io.grpc.stub.ClientCalls.asyncUnaryCall(
          getChannel().newCall(getStopMethod(), getCallOptions()), request, responseObserver);
    }

    /**
     * <pre>
     * Stops the session, then deletes its events, blobs, queued calls, subagents and key. No late write brings it back.
     * Forks, backups and providers' copies are out of its reach. An unknown id is OK, with `released` false.
     * </pre>
     */
    public void releaseSession(dev.turnkeep.v1.ReleaseSessionRequest request,
        io.grpc.stub.StreamObserver<dev.turnkeep.v1.ReleaseSessionResponse> responseObserver) {
      io.grpc.stub.ClientCalls.asyncUnaryCall(
          getChannel().newCall(getReleaseSessionMethod(), getCallOptions()), request, responseObserver);
    }

    /**
     * <pre>
     * Answers tool calls, all or none. The same result again is a no-op, and another is ALREADY_EXISTS. A result for a
     * call already settled as unknown is stored as `late_tool_result`. NOT_FOUND for an unknown id; FAILED_PRECONDITION
     * for a call that was never handed out.
     * </pre>
     */
    public void submitToolResult(dev.turnkeep.v1.SubmitToolResultRequest request,
        io.grpc.stub.StreamObserver<dev.turnkeep.v1.SubmitToolResultResponse> responseObserver) {
      io.grpc.stub.ClientCalls.asyncUnaryCall(
          getChannel().newCall(getSubmitToolResultMethod(), getCallOptions()), request, responseObserver);
    }

    /**
     * <pre>
     * Answers an approval. A gated call is handed out only once allowed; a denial reaches the model as an error result.
     * The same decision again is a no-op. NOT_FOUND for an unknown id; FAILED_PRECONDITION after a different decision,
     * or for a call that does not wait for one.
     * </pre>
     */
    public void confirmToolCall(dev.turnkeep.v1.ConfirmToolCallRequest request,
        io.grpc.stub.StreamObserver<dev.turnkeep.v1.ConfirmToolCallResponse> responseObserver) {
      io.grpc.stub.ClientCalls.asyncUnaryCall(
          getChannel().newCall(getConfirmToolCallMethod(), getCallOptions()), request, responseObserver);
    }

    /**
     * <pre>
     * Lists the caller's sessions, newest first.
     * </pre>
     */
    public void listSessions(dev.turnkeep.v1.ListSessionsRequest request,
        io.grpc.stub.StreamObserver<dev.turnkeep.v1.ListSessionsResponse> responseObserver) {
      io.grpc.stub.ClientCalls.asyncUnaryCall(
          getChannel().newCall(getListSessionsMethod(), getCallOptions()), request, responseObserver);
    }

    /**
     * <pre>
     * Reads a page of stored events. OUT_OF_RANGE for a cursor past the end of the log.
     * </pre>
     */
    public void listEvents(dev.turnkeep.v1.ListEventsRequest request,
        io.grpc.stub.StreamObserver<dev.turnkeep.v1.ListEventsResponse> responseObserver) {
      io.grpc.stub.ClientCalls.asyncUnaryCall(
          getChannel().newCall(getListEventsMethod(), getCallOptions()), request, responseObserver);
    }

    /**
     * <pre>
     * Streams a blob. NOT_FOUND if the session has no such blob.
     * </pre>
     */
    public void readBlob(dev.turnkeep.v1.ReadBlobRequest request,
        io.grpc.stub.StreamObserver<dev.turnkeep.v1.ReadBlobResponse> responseObserver) {
      io.grpc.stub.ClientCalls.asyncServerStreamingCall(
          getChannel().newCall(getReadBlobMethod(), getCallOptions()), request, responseObserver);
    }

    /**
     * <pre>
     * Makes a new session with another's finished turns. It outlives its source. NOT_FOUND for an unknown turn;
     * FAILED_PRECONDITION if that turn has not ended, or none has.
     * </pre>
     */
    public void forkSession(dev.turnkeep.v1.ForkSessionRequest request,
        io.grpc.stub.StreamObserver<dev.turnkeep.v1.ForkSessionResponse> responseObserver) {
      io.grpc.stub.ClientCalls.asyncUnaryCall(
          getChannel().newCall(getForkSessionMethod(), getCallOptions()), request, responseObserver);
    }

    /**
     * <pre>
     * Lists the named agents.
     * </pre>
     */
    public void listAgents(dev.turnkeep.v1.ListAgentsRequest request,
        io.grpc.stub.StreamObserver<dev.turnkeep.v1.ListAgentsResponse> responseObserver) {
      io.grpc.stub.ClientCalls.asyncUnaryCall(
          getChannel().newCall(getListAgentsMethod(), getCallOptions()), request, responseObserver);
    }

    /**
     * <pre>
     * Probes the agent CLIs of the server that answers, all at once and with a time limit. It spends no tokens.
     * </pre>
     */
    public void listBackends(dev.turnkeep.v1.ListBackendsRequest request,
        io.grpc.stub.StreamObserver<dev.turnkeep.v1.ListBackendsResponse> responseObserver) {
      io.grpc.stub.ClientCalls.asyncUnaryCall(
          getChannel().newCall(getListBackendsMethod(), getCallOptions()), request, responseObserver);
    }
  }

  /**
   * A stub to allow clients to do synchronous rpc calls to service AgentRuntimeService.
   * <pre>
   * Runs agents.
   * A status describes the call; how a turn ended is in `AgentResult`. A call that returned OK has committed its change
   * to disk, and a refused one has changed nothing. Any call may be INVALID_ARGUMENT for a malformed field, NOT_FOUND
   * for an unknown session, RESOURCE_EXHAUSTED past a limit, or UNAVAILABLE; `ErrorReason` lists every cause.
   * </pre>
   */
  public static final class AgentRuntimeServiceBlockingV2Stub
      extends io.grpc.stub.AbstractBlockingStub<AgentRuntimeServiceBlockingV2Stub> {
    private AgentRuntimeServiceBlockingV2Stub(
        io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
      super(channel, callOptions);
    }

    @java.lang.Override
    protected AgentRuntimeServiceBlockingV2Stub build(
        io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
      return new AgentRuntimeServiceBlockingV2Stub(channel, callOptions);
    }

    /**
     * <pre>
     * Starts a turn, and returns when it ends or needs the caller (a tool result, an approval, or `Resume`). Behind a
     * turn that needs the caller it returns as queued, with `blocked_by_turn_id`. Ending the call leaves the turn
     * running. FAILED_PRECONDITION if the session is stopped or the provider not set up; ABORTED by `on_busy` or
     * `attempt`; ALREADY_EXISTS for a `request_id` that was used with other content.
     * </pre>
     */
    public dev.turnkeep.v1.RunResponse run(dev.turnkeep.v1.RunRequest request) throws io.grpc.StatusException {
      return io.grpc.stub.ClientCalls.blockingV2UnaryCall(
          getChannel(), getRunMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Starts a turn and streams its events through `turn_finished`, staying open while it waits. A stream that is cut
     * short ends with an error, never with OK. Refused as `Run` is.
     * </pre>
     */
    @io.grpc.ExperimentalApi("https://github.com/grpc/grpc-java/issues/10918")
    public io.grpc.stub.BlockingClientCall<?, dev.turnkeep.v1.RunStreamResponse>
        runStream(dev.turnkeep.v1.RunStreamRequest request) {
      return io.grpc.stub.ClientCalls.blockingV2ServerStreamingCall(
          getChannel(), getRunStreamMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Starts a turn, and returns once it is stored. Refused as `Run` is.
     * </pre>
     */
    public dev.turnkeep.v1.StartResponse start(dev.turnkeep.v1.StartRequest request) throws io.grpc.StatusException {
      return io.grpc.stub.ClientCalls.blockingV2UnaryCall(
          getChannel(), getStartMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Makes an idle session, or returns the one that has this key.
     * </pre>
     */
    public dev.turnkeep.v1.CreateSessionResponse createSession(dev.turnkeep.v1.CreateSessionRequest request) throws io.grpc.StatusException {
      return io.grpc.stub.ClientCalls.blockingV2UnaryCall(
          getChannel(), getCreateSessionMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Admits a message to an existing session. Refused as `Run` is, and a refused message leaves no trace.
     * </pre>
     */
    public dev.turnkeep.v1.SendMessageResponse sendMessage(dev.turnkeep.v1.SendMessageRequest request) throws io.grpc.StatusException {
      return io.grpc.stub.ClientCalls.blockingV2UnaryCall(
          getChannel(), getSendMessageMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Returns when the turn has ended, or needs the caller and has changed since the cursor. NOT_FOUND if there is no
     * such turn; OUT_OF_RANGE for a cursor past the end of the log.
     * </pre>
     */
    public dev.turnkeep.v1.WaitResponse wait(dev.turnkeep.v1.WaitRequest request) throws io.grpc.StatusException {
      return io.grpc.stub.ClientCalls.blockingV2UnaryCall(
          getChannel(), getWaitMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Replays the log after the cursor, then goes live, with no gap and no repeat. OUT_OF_RANGE for a cursor past the
     * end of the log. A stream that is cut short ends with an error, never with OK.
     * </pre>
     */
    @io.grpc.ExperimentalApi("https://github.com/grpc/grpc-java/issues/10918")
    public io.grpc.stub.BlockingClientCall<?, dev.turnkeep.v1.WatchResponse>
        watch(dev.turnkeep.v1.WatchRequest request) {
      return io.grpc.stub.ClientCalls.blockingV2ServerStreamingCall(
          getChannel(), getWatchMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Says where a session stands.
     * </pre>
     */
    public dev.turnkeep.v1.StatusResponse status(dev.turnkeep.v1.StatusRequest request) throws io.grpc.StatusException {
      return io.grpc.stub.ClientCalls.blockingV2UnaryCall(
          getChannel(), getStatusMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Lets the call in flight finish and starts nothing new; the state is paused only once that is true. A waiting turn
     * pauses at once, and still takes answers. A repeat is a no-op. FAILED_PRECONDITION with no active turn.
     * </pre>
     */
    public dev.turnkeep.v1.PauseResponse pause(dev.turnkeep.v1.PauseRequest request) throws io.grpc.StatusException {
      return io.grpc.stub.ClientCalls.blockingV2UnaryCall(
          getChannel(), getPauseMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Continues a paused turn, or withdraws a pause not yet reached. On a running turn, a no-op. FAILED_PRECONDITION
     * with no active turn.
     * </pre>
     */
    public dev.turnkeep.v1.ResumeResponse resume(dev.turnkeep.v1.ResumeRequest request) throws io.grpc.StatusException {
      return io.grpc.stub.ClientCalls.blockingV2UnaryCall(
          getChannel(), getResumeMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Ends one turn, and returns once its `turn_finished` is stored. Partial text is kept unless the server running the
     * turn does not answer. Queued turns go on.
     * </pre>
     */
    public dev.turnkeep.v1.InterruptResponse interrupt(dev.turnkeep.v1.InterruptRequest request) throws io.grpc.StatusException {
      return io.grpc.stub.ClientCalls.blockingV2UnaryCall(
          getChannel(), getInterruptMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Interrupts only a turn that matches everything given; a stale abort is a no-op. The abort is remembered, so a
     * `Start` of that attempt that arrives later is ABORTED.
     * </pre>
     */
    public dev.turnkeep.v1.AbortAttemptResponse abortAttempt(dev.turnkeep.v1.AbortAttemptRequest request) throws io.grpc.StatusException {
      return io.grpc.stub.ClientCalls.blockingV2UnaryCall(
          getChannel(), getAbortAttemptMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Ends the active and queued turns. The session stays readable and takes no more messages. A repeat is a no-op.
     * </pre>
     */
    public dev.turnkeep.v1.StopResponse stop(dev.turnkeep.v1.StopRequest request) throws io.grpc.StatusException {
      return io.grpc.stub.ClientCalls.blockingV2UnaryCall(
          getChannel(), getStopMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Stops the session, then deletes its events, blobs, queued calls, subagents and key. No late write brings it back.
     * Forks, backups and providers' copies are out of its reach. An unknown id is OK, with `released` false.
     * </pre>
     */
    public dev.turnkeep.v1.ReleaseSessionResponse releaseSession(dev.turnkeep.v1.ReleaseSessionRequest request) throws io.grpc.StatusException {
      return io.grpc.stub.ClientCalls.blockingV2UnaryCall(
          getChannel(), getReleaseSessionMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Answers tool calls, all or none. The same result again is a no-op, and another is ALREADY_EXISTS. A result for a
     * call already settled as unknown is stored as `late_tool_result`. NOT_FOUND for an unknown id; FAILED_PRECONDITION
     * for a call that was never handed out.
     * </pre>
     */
    public dev.turnkeep.v1.SubmitToolResultResponse submitToolResult(dev.turnkeep.v1.SubmitToolResultRequest request) throws io.grpc.StatusException {
      return io.grpc.stub.ClientCalls.blockingV2UnaryCall(
          getChannel(), getSubmitToolResultMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Answers an approval. A gated call is handed out only once allowed; a denial reaches the model as an error result.
     * The same decision again is a no-op. NOT_FOUND for an unknown id; FAILED_PRECONDITION after a different decision,
     * or for a call that does not wait for one.
     * </pre>
     */
    public dev.turnkeep.v1.ConfirmToolCallResponse confirmToolCall(dev.turnkeep.v1.ConfirmToolCallRequest request) throws io.grpc.StatusException {
      return io.grpc.stub.ClientCalls.blockingV2UnaryCall(
          getChannel(), getConfirmToolCallMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Lists the caller's sessions, newest first.
     * </pre>
     */
    public dev.turnkeep.v1.ListSessionsResponse listSessions(dev.turnkeep.v1.ListSessionsRequest request) throws io.grpc.StatusException {
      return io.grpc.stub.ClientCalls.blockingV2UnaryCall(
          getChannel(), getListSessionsMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Reads a page of stored events. OUT_OF_RANGE for a cursor past the end of the log.
     * </pre>
     */
    public dev.turnkeep.v1.ListEventsResponse listEvents(dev.turnkeep.v1.ListEventsRequest request) throws io.grpc.StatusException {
      return io.grpc.stub.ClientCalls.blockingV2UnaryCall(
          getChannel(), getListEventsMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Streams a blob. NOT_FOUND if the session has no such blob.
     * </pre>
     */
    @io.grpc.ExperimentalApi("https://github.com/grpc/grpc-java/issues/10918")
    public io.grpc.stub.BlockingClientCall<?, dev.turnkeep.v1.ReadBlobResponse>
        readBlob(dev.turnkeep.v1.ReadBlobRequest request) {
      return io.grpc.stub.ClientCalls.blockingV2ServerStreamingCall(
          getChannel(), getReadBlobMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Makes a new session with another's finished turns. It outlives its source. NOT_FOUND for an unknown turn;
     * FAILED_PRECONDITION if that turn has not ended, or none has.
     * </pre>
     */
    public dev.turnkeep.v1.ForkSessionResponse forkSession(dev.turnkeep.v1.ForkSessionRequest request) throws io.grpc.StatusException {
      return io.grpc.stub.ClientCalls.blockingV2UnaryCall(
          getChannel(), getForkSessionMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Lists the named agents.
     * </pre>
     */
    public dev.turnkeep.v1.ListAgentsResponse listAgents(dev.turnkeep.v1.ListAgentsRequest request) throws io.grpc.StatusException {
      return io.grpc.stub.ClientCalls.blockingV2UnaryCall(
          getChannel(), getListAgentsMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Probes the agent CLIs of the server that answers, all at once and with a time limit. It spends no tokens.
     * </pre>
     */
    public dev.turnkeep.v1.ListBackendsResponse listBackends(dev.turnkeep.v1.ListBackendsRequest request) throws io.grpc.StatusException {
      return io.grpc.stub.ClientCalls.blockingV2UnaryCall(
          getChannel(), getListBackendsMethod(), getCallOptions(), request);
    }
  }

  /**
   * A stub to allow clients to do limited synchronous rpc calls to service AgentRuntimeService.
   * <pre>
   * Runs agents.
   * A status describes the call; how a turn ended is in `AgentResult`. A call that returned OK has committed its change
   * to disk, and a refused one has changed nothing. Any call may be INVALID_ARGUMENT for a malformed field, NOT_FOUND
   * for an unknown session, RESOURCE_EXHAUSTED past a limit, or UNAVAILABLE; `ErrorReason` lists every cause.
   * </pre>
   */
  public static final class AgentRuntimeServiceBlockingStub
      extends io.grpc.stub.AbstractBlockingStub<AgentRuntimeServiceBlockingStub> {
    private AgentRuntimeServiceBlockingStub(
        io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
      super(channel, callOptions);
    }

    @java.lang.Override
    protected AgentRuntimeServiceBlockingStub build(
        io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
      return new AgentRuntimeServiceBlockingStub(channel, callOptions);
    }

    /**
     * <pre>
     * Starts a turn, and returns when it ends or needs the caller (a tool result, an approval, or `Resume`). Behind a
     * turn that needs the caller it returns as queued, with `blocked_by_turn_id`. Ending the call leaves the turn
     * running. FAILED_PRECONDITION if the session is stopped or the provider not set up; ABORTED by `on_busy` or
     * `attempt`; ALREADY_EXISTS for a `request_id` that was used with other content.
     * </pre>
     */
    public dev.turnkeep.v1.RunResponse run(dev.turnkeep.v1.RunRequest request) {
      return io.grpc.stub.ClientCalls.blockingUnaryCall(
          getChannel(), getRunMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Starts a turn and streams its events through `turn_finished`, staying open while it waits. A stream that is cut
     * short ends with an error, never with OK. Refused as `Run` is.
     * </pre>
     */
    public java.util.Iterator<dev.turnkeep.v1.RunStreamResponse> runStream(
        dev.turnkeep.v1.RunStreamRequest request) {
      return io.grpc.stub.ClientCalls.blockingServerStreamingCall(
          getChannel(), getRunStreamMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Starts a turn, and returns once it is stored. Refused as `Run` is.
     * </pre>
     */
    public dev.turnkeep.v1.StartResponse start(dev.turnkeep.v1.StartRequest request) {
      return io.grpc.stub.ClientCalls.blockingUnaryCall(
          getChannel(), getStartMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Makes an idle session, or returns the one that has this key.
     * </pre>
     */
    public dev.turnkeep.v1.CreateSessionResponse createSession(dev.turnkeep.v1.CreateSessionRequest request) {
      return io.grpc.stub.ClientCalls.blockingUnaryCall(
          getChannel(), getCreateSessionMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Admits a message to an existing session. Refused as `Run` is, and a refused message leaves no trace.
     * </pre>
     */
    public dev.turnkeep.v1.SendMessageResponse sendMessage(dev.turnkeep.v1.SendMessageRequest request) {
      return io.grpc.stub.ClientCalls.blockingUnaryCall(
          getChannel(), getSendMessageMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Returns when the turn has ended, or needs the caller and has changed since the cursor. NOT_FOUND if there is no
     * such turn; OUT_OF_RANGE for a cursor past the end of the log.
     * </pre>
     */
    public dev.turnkeep.v1.WaitResponse wait(dev.turnkeep.v1.WaitRequest request) {
      return io.grpc.stub.ClientCalls.blockingUnaryCall(
          getChannel(), getWaitMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Replays the log after the cursor, then goes live, with no gap and no repeat. OUT_OF_RANGE for a cursor past the
     * end of the log. A stream that is cut short ends with an error, never with OK.
     * </pre>
     */
    public java.util.Iterator<dev.turnkeep.v1.WatchResponse> watch(
        dev.turnkeep.v1.WatchRequest request) {
      return io.grpc.stub.ClientCalls.blockingServerStreamingCall(
          getChannel(), getWatchMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Says where a session stands.
     * </pre>
     */
    public dev.turnkeep.v1.StatusResponse status(dev.turnkeep.v1.StatusRequest request) {
      return io.grpc.stub.ClientCalls.blockingUnaryCall(
          getChannel(), getStatusMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Lets the call in flight finish and starts nothing new; the state is paused only once that is true. A waiting turn
     * pauses at once, and still takes answers. A repeat is a no-op. FAILED_PRECONDITION with no active turn.
     * </pre>
     */
    public dev.turnkeep.v1.PauseResponse pause(dev.turnkeep.v1.PauseRequest request) {
      return io.grpc.stub.ClientCalls.blockingUnaryCall(
          getChannel(), getPauseMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Continues a paused turn, or withdraws a pause not yet reached. On a running turn, a no-op. FAILED_PRECONDITION
     * with no active turn.
     * </pre>
     */
    public dev.turnkeep.v1.ResumeResponse resume(dev.turnkeep.v1.ResumeRequest request) {
      return io.grpc.stub.ClientCalls.blockingUnaryCall(
          getChannel(), getResumeMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Ends one turn, and returns once its `turn_finished` is stored. Partial text is kept unless the server running the
     * turn does not answer. Queued turns go on.
     * </pre>
     */
    public dev.turnkeep.v1.InterruptResponse interrupt(dev.turnkeep.v1.InterruptRequest request) {
      return io.grpc.stub.ClientCalls.blockingUnaryCall(
          getChannel(), getInterruptMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Interrupts only a turn that matches everything given; a stale abort is a no-op. The abort is remembered, so a
     * `Start` of that attempt that arrives later is ABORTED.
     * </pre>
     */
    public dev.turnkeep.v1.AbortAttemptResponse abortAttempt(dev.turnkeep.v1.AbortAttemptRequest request) {
      return io.grpc.stub.ClientCalls.blockingUnaryCall(
          getChannel(), getAbortAttemptMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Ends the active and queued turns. The session stays readable and takes no more messages. A repeat is a no-op.
     * </pre>
     */
    public dev.turnkeep.v1.StopResponse stop(dev.turnkeep.v1.StopRequest request) {
      return io.grpc.stub.ClientCalls.blockingUnaryCall(
          getChannel(), getStopMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Stops the session, then deletes its events, blobs, queued calls, subagents and key. No late write brings it back.
     * Forks, backups and providers' copies are out of its reach. An unknown id is OK, with `released` false.
     * </pre>
     */
    public dev.turnkeep.v1.ReleaseSessionResponse releaseSession(dev.turnkeep.v1.ReleaseSessionRequest request) {
      return io.grpc.stub.ClientCalls.blockingUnaryCall(
          getChannel(), getReleaseSessionMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Answers tool calls, all or none. The same result again is a no-op, and another is ALREADY_EXISTS. A result for a
     * call already settled as unknown is stored as `late_tool_result`. NOT_FOUND for an unknown id; FAILED_PRECONDITION
     * for a call that was never handed out.
     * </pre>
     */
    public dev.turnkeep.v1.SubmitToolResultResponse submitToolResult(dev.turnkeep.v1.SubmitToolResultRequest request) {
      return io.grpc.stub.ClientCalls.blockingUnaryCall(
          getChannel(), getSubmitToolResultMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Answers an approval. A gated call is handed out only once allowed; a denial reaches the model as an error result.
     * The same decision again is a no-op. NOT_FOUND for an unknown id; FAILED_PRECONDITION after a different decision,
     * or for a call that does not wait for one.
     * </pre>
     */
    public dev.turnkeep.v1.ConfirmToolCallResponse confirmToolCall(dev.turnkeep.v1.ConfirmToolCallRequest request) {
      return io.grpc.stub.ClientCalls.blockingUnaryCall(
          getChannel(), getConfirmToolCallMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Lists the caller's sessions, newest first.
     * </pre>
     */
    public dev.turnkeep.v1.ListSessionsResponse listSessions(dev.turnkeep.v1.ListSessionsRequest request) {
      return io.grpc.stub.ClientCalls.blockingUnaryCall(
          getChannel(), getListSessionsMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Reads a page of stored events. OUT_OF_RANGE for a cursor past the end of the log.
     * </pre>
     */
    public dev.turnkeep.v1.ListEventsResponse listEvents(dev.turnkeep.v1.ListEventsRequest request) {
      return io.grpc.stub.ClientCalls.blockingUnaryCall(
          getChannel(), getListEventsMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Streams a blob. NOT_FOUND if the session has no such blob.
     * </pre>
     */
    public java.util.Iterator<dev.turnkeep.v1.ReadBlobResponse> readBlob(
        dev.turnkeep.v1.ReadBlobRequest request) {
      return io.grpc.stub.ClientCalls.blockingServerStreamingCall(
          getChannel(), getReadBlobMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Makes a new session with another's finished turns. It outlives its source. NOT_FOUND for an unknown turn;
     * FAILED_PRECONDITION if that turn has not ended, or none has.
     * </pre>
     */
    public dev.turnkeep.v1.ForkSessionResponse forkSession(dev.turnkeep.v1.ForkSessionRequest request) {
      return io.grpc.stub.ClientCalls.blockingUnaryCall(
          getChannel(), getForkSessionMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Lists the named agents.
     * </pre>
     */
    public dev.turnkeep.v1.ListAgentsResponse listAgents(dev.turnkeep.v1.ListAgentsRequest request) {
      return io.grpc.stub.ClientCalls.blockingUnaryCall(
          getChannel(), getListAgentsMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Probes the agent CLIs of the server that answers, all at once and with a time limit. It spends no tokens.
     * </pre>
     */
    public dev.turnkeep.v1.ListBackendsResponse listBackends(dev.turnkeep.v1.ListBackendsRequest request) {
      return io.grpc.stub.ClientCalls.blockingUnaryCall(
          getChannel(), getListBackendsMethod(), getCallOptions(), request);
    }
  }

  /**
   * A stub to allow clients to do ListenableFuture-style rpc calls to service AgentRuntimeService.
   * <pre>
   * Runs agents.
   * A status describes the call; how a turn ended is in `AgentResult`. A call that returned OK has committed its change
   * to disk, and a refused one has changed nothing. Any call may be INVALID_ARGUMENT for a malformed field, NOT_FOUND
   * for an unknown session, RESOURCE_EXHAUSTED past a limit, or UNAVAILABLE; `ErrorReason` lists every cause.
   * </pre>
   */
  public static final class AgentRuntimeServiceFutureStub
      extends io.grpc.stub.AbstractFutureStub<AgentRuntimeServiceFutureStub> {
    private AgentRuntimeServiceFutureStub(
        io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
      super(channel, callOptions);
    }

    @java.lang.Override
    protected AgentRuntimeServiceFutureStub build(
        io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
      return new AgentRuntimeServiceFutureStub(channel, callOptions);
    }

    /**
     * <pre>
     * Starts a turn, and returns when it ends or needs the caller (a tool result, an approval, or `Resume`). Behind a
     * turn that needs the caller it returns as queued, with `blocked_by_turn_id`. Ending the call leaves the turn
     * running. FAILED_PRECONDITION if the session is stopped or the provider not set up; ABORTED by `on_busy` or
     * `attempt`; ALREADY_EXISTS for a `request_id` that was used with other content.
     * </pre>
     */
    public com.google.common.util.concurrent.ListenableFuture<dev.turnkeep.v1.RunResponse> run(
        dev.turnkeep.v1.RunRequest request) {
      return io.grpc.stub.ClientCalls.futureUnaryCall(
          getChannel().newCall(getRunMethod(), getCallOptions()), request);
    }

    /**
     * <pre>
     * Starts a turn, and returns once it is stored. Refused as `Run` is.
     * </pre>
     */
    public com.google.common.util.concurrent.ListenableFuture<dev.turnkeep.v1.StartResponse> start(
        dev.turnkeep.v1.StartRequest request) {
      return io.grpc.stub.ClientCalls.futureUnaryCall(
          getChannel().newCall(getStartMethod(), getCallOptions()), request);
    }

    /**
     * <pre>
     * Makes an idle session, or returns the one that has this key.
     * </pre>
     */
    public com.google.common.util.concurrent.ListenableFuture<dev.turnkeep.v1.CreateSessionResponse> createSession(
        dev.turnkeep.v1.CreateSessionRequest request) {
      return io.grpc.stub.ClientCalls.futureUnaryCall(
          getChannel().newCall(getCreateSessionMethod(), getCallOptions()), request);
    }

    /**
     * <pre>
     * Admits a message to an existing session. Refused as `Run` is, and a refused message leaves no trace.
     * </pre>
     */
    public com.google.common.util.concurrent.ListenableFuture<dev.turnkeep.v1.SendMessageResponse> sendMessage(
        dev.turnkeep.v1.SendMessageRequest request) {
      return io.grpc.stub.ClientCalls.futureUnaryCall(
          getChannel().newCall(getSendMessageMethod(), getCallOptions()), request);
    }

    /**
     * <pre>
     * Returns when the turn has ended, or needs the caller and has changed since the cursor. NOT_FOUND if there is no
     * such turn; OUT_OF_RANGE for a cursor past the end of the log.
     * </pre>
     */
    public com.google.common.util.concurrent.ListenableFuture<dev.turnkeep.v1.WaitResponse> wait(
        dev.turnkeep.v1.WaitRequest request) {
      return io.grpc.stub.ClientCalls.futureUnaryCall(
          getChannel().newCall(getWaitMethod(), getCallOptions()), request);
    }

    /**
     * <pre>
     * Says where a session stands.
     * </pre>
     */
    public com.google.common.util.concurrent.ListenableFuture<dev.turnkeep.v1.StatusResponse> status(
        dev.turnkeep.v1.StatusRequest request) {
      return io.grpc.stub.ClientCalls.futureUnaryCall(
          getChannel().newCall(getStatusMethod(), getCallOptions()), request);
    }

    /**
     * <pre>
     * Lets the call in flight finish and starts nothing new; the state is paused only once that is true. A waiting turn
     * pauses at once, and still takes answers. A repeat is a no-op. FAILED_PRECONDITION with no active turn.
     * </pre>
     */
    public com.google.common.util.concurrent.ListenableFuture<dev.turnkeep.v1.PauseResponse> pause(
        dev.turnkeep.v1.PauseRequest request) {
      return io.grpc.stub.ClientCalls.futureUnaryCall(
          getChannel().newCall(getPauseMethod(), getCallOptions()), request);
    }

    /**
     * <pre>
     * Continues a paused turn, or withdraws a pause not yet reached. On a running turn, a no-op. FAILED_PRECONDITION
     * with no active turn.
     * </pre>
     */
    public com.google.common.util.concurrent.ListenableFuture<dev.turnkeep.v1.ResumeResponse> resume(
        dev.turnkeep.v1.ResumeRequest request) {
      return io.grpc.stub.ClientCalls.futureUnaryCall(
          getChannel().newCall(getResumeMethod(), getCallOptions()), request);
    }

    /**
     * <pre>
     * Ends one turn, and returns once its `turn_finished` is stored. Partial text is kept unless the server running the
     * turn does not answer. Queued turns go on.
     * </pre>
     */
    public com.google.common.util.concurrent.ListenableFuture<dev.turnkeep.v1.InterruptResponse> interrupt(
        dev.turnkeep.v1.InterruptRequest request) {
      return io.grpc.stub.ClientCalls.futureUnaryCall(
          getChannel().newCall(getInterruptMethod(), getCallOptions()), request);
    }

    /**
     * <pre>
     * Interrupts only a turn that matches everything given; a stale abort is a no-op. The abort is remembered, so a
     * `Start` of that attempt that arrives later is ABORTED.
     * </pre>
     */
    public com.google.common.util.concurrent.ListenableFuture<dev.turnkeep.v1.AbortAttemptResponse> abortAttempt(
        dev.turnkeep.v1.AbortAttemptRequest request) {
      return io.grpc.stub.ClientCalls.futureUnaryCall(
          getChannel().newCall(getAbortAttemptMethod(), getCallOptions()), request);
    }

    /**
     * <pre>
     * Ends the active and queued turns. The session stays readable and takes no more messages. A repeat is a no-op.
     * </pre>
     */
    public com.google.common.util.concurrent.ListenableFuture<dev.turnkeep.v1.StopResponse> stop(
        dev.turnkeep.v1.StopRequest request) {
      return io.grpc.stub.ClientCalls.futureUnaryCall(
          getChannel().newCall(getStopMethod(), getCallOptions()), request);
    }

    /**
     * <pre>
     * Stops the session, then deletes its events, blobs, queued calls, subagents and key. No late write brings it back.
     * Forks, backups and providers' copies are out of its reach. An unknown id is OK, with `released` false.
     * </pre>
     */
    public com.google.common.util.concurrent.ListenableFuture<dev.turnkeep.v1.ReleaseSessionResponse> releaseSession(
        dev.turnkeep.v1.ReleaseSessionRequest request) {
      return io.grpc.stub.ClientCalls.futureUnaryCall(
          getChannel().newCall(getReleaseSessionMethod(), getCallOptions()), request);
    }

    /**
     * <pre>
     * Answers tool calls, all or none. The same result again is a no-op, and another is ALREADY_EXISTS. A result for a
     * call already settled as unknown is stored as `late_tool_result`. NOT_FOUND for an unknown id; FAILED_PRECONDITION
     * for a call that was never handed out.
     * </pre>
     */
    public com.google.common.util.concurrent.ListenableFuture<dev.turnkeep.v1.SubmitToolResultResponse> submitToolResult(
        dev.turnkeep.v1.SubmitToolResultRequest request) {
      return io.grpc.stub.ClientCalls.futureUnaryCall(
          getChannel().newCall(getSubmitToolResultMethod(), getCallOptions()), request);
    }

    /**
     * <pre>
     * Answers an approval. A gated call is handed out only once allowed; a denial reaches the model as an error result.
     * The same decision again is a no-op. NOT_FOUND for an unknown id; FAILED_PRECONDITION after a different decision,
     * or for a call that does not wait for one.
     * </pre>
     */
    public com.google.common.util.concurrent.ListenableFuture<dev.turnkeep.v1.ConfirmToolCallResponse> confirmToolCall(
        dev.turnkeep.v1.ConfirmToolCallRequest request) {
      return io.grpc.stub.ClientCalls.futureUnaryCall(
          getChannel().newCall(getConfirmToolCallMethod(), getCallOptions()), request);
    }

    /**
     * <pre>
     * Lists the caller's sessions, newest first.
     * </pre>
     */
    public com.google.common.util.concurrent.ListenableFuture<dev.turnkeep.v1.ListSessionsResponse> listSessions(
        dev.turnkeep.v1.ListSessionsRequest request) {
      return io.grpc.stub.ClientCalls.futureUnaryCall(
          getChannel().newCall(getListSessionsMethod(), getCallOptions()), request);
    }

    /**
     * <pre>
     * Reads a page of stored events. OUT_OF_RANGE for a cursor past the end of the log.
     * </pre>
     */
    public com.google.common.util.concurrent.ListenableFuture<dev.turnkeep.v1.ListEventsResponse> listEvents(
        dev.turnkeep.v1.ListEventsRequest request) {
      return io.grpc.stub.ClientCalls.futureUnaryCall(
          getChannel().newCall(getListEventsMethod(), getCallOptions()), request);
    }

    /**
     * <pre>
     * Makes a new session with another's finished turns. It outlives its source. NOT_FOUND for an unknown turn;
     * FAILED_PRECONDITION if that turn has not ended, or none has.
     * </pre>
     */
    public com.google.common.util.concurrent.ListenableFuture<dev.turnkeep.v1.ForkSessionResponse> forkSession(
        dev.turnkeep.v1.ForkSessionRequest request) {
      return io.grpc.stub.ClientCalls.futureUnaryCall(
          getChannel().newCall(getForkSessionMethod(), getCallOptions()), request);
    }

    /**
     * <pre>
     * Lists the named agents.
     * </pre>
     */
    public com.google.common.util.concurrent.ListenableFuture<dev.turnkeep.v1.ListAgentsResponse> listAgents(
        dev.turnkeep.v1.ListAgentsRequest request) {
      return io.grpc.stub.ClientCalls.futureUnaryCall(
          getChannel().newCall(getListAgentsMethod(), getCallOptions()), request);
    }

    /**
     * <pre>
     * Probes the agent CLIs of the server that answers, all at once and with a time limit. It spends no tokens.
     * </pre>
     */
    public com.google.common.util.concurrent.ListenableFuture<dev.turnkeep.v1.ListBackendsResponse> listBackends(
        dev.turnkeep.v1.ListBackendsRequest request) {
      return io.grpc.stub.ClientCalls.futureUnaryCall(
          getChannel().newCall(getListBackendsMethod(), getCallOptions()), request);
    }
  }

  private static final int METHODID_RUN = 0;
  private static final int METHODID_RUN_STREAM = 1;
  private static final int METHODID_START = 2;
  private static final int METHODID_CREATE_SESSION = 3;
  private static final int METHODID_SEND_MESSAGE = 4;
  private static final int METHODID_WAIT = 5;
  private static final int METHODID_WATCH = 6;
  private static final int METHODID_STATUS = 7;
  private static final int METHODID_PAUSE = 8;
  private static final int METHODID_RESUME = 9;
  private static final int METHODID_INTERRUPT = 10;
  private static final int METHODID_ABORT_ATTEMPT = 11;
  private static final int METHODID_STOP = 12;
  private static final int METHODID_RELEASE_SESSION = 13;
  private static final int METHODID_SUBMIT_TOOL_RESULT = 14;
  private static final int METHODID_CONFIRM_TOOL_CALL = 15;
  private static final int METHODID_LIST_SESSIONS = 16;
  private static final int METHODID_LIST_EVENTS = 17;
  private static final int METHODID_READ_BLOB = 18;
  private static final int METHODID_FORK_SESSION = 19;
  private static final int METHODID_LIST_AGENTS = 20;
  private static final int METHODID_LIST_BACKENDS = 21;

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
        case METHODID_RUN:
          serviceImpl.run((dev.turnkeep.v1.RunRequest) request,
              (io.grpc.stub.StreamObserver<dev.turnkeep.v1.RunResponse>) responseObserver);
          break;
        case METHODID_RUN_STREAM:
          serviceImpl.runStream((dev.turnkeep.v1.RunStreamRequest) request,
              (io.grpc.stub.StreamObserver<dev.turnkeep.v1.RunStreamResponse>) responseObserver);
          break;
        case METHODID_START:
          serviceImpl.start((dev.turnkeep.v1.StartRequest) request,
              (io.grpc.stub.StreamObserver<dev.turnkeep.v1.StartResponse>) responseObserver);
          break;
        case METHODID_CREATE_SESSION:
          serviceImpl.createSession((dev.turnkeep.v1.CreateSessionRequest) request,
              (io.grpc.stub.StreamObserver<dev.turnkeep.v1.CreateSessionResponse>) responseObserver);
          break;
        case METHODID_SEND_MESSAGE:
          serviceImpl.sendMessage((dev.turnkeep.v1.SendMessageRequest) request,
              (io.grpc.stub.StreamObserver<dev.turnkeep.v1.SendMessageResponse>) responseObserver);
          break;
        case METHODID_WAIT:
          serviceImpl.wait((dev.turnkeep.v1.WaitRequest) request,
              (io.grpc.stub.StreamObserver<dev.turnkeep.v1.WaitResponse>) responseObserver);
          break;
        case METHODID_WATCH:
          serviceImpl.watch((dev.turnkeep.v1.WatchRequest) request,
              (io.grpc.stub.StreamObserver<dev.turnkeep.v1.WatchResponse>) responseObserver);
          break;
        case METHODID_STATUS:
          serviceImpl.status((dev.turnkeep.v1.StatusRequest) request,
              (io.grpc.stub.StreamObserver<dev.turnkeep.v1.StatusResponse>) responseObserver);
          break;
        case METHODID_PAUSE:
          serviceImpl.pause((dev.turnkeep.v1.PauseRequest) request,
              (io.grpc.stub.StreamObserver<dev.turnkeep.v1.PauseResponse>) responseObserver);
          break;
        case METHODID_RESUME:
          serviceImpl.resume((dev.turnkeep.v1.ResumeRequest) request,
              (io.grpc.stub.StreamObserver<dev.turnkeep.v1.ResumeResponse>) responseObserver);
          break;
        case METHODID_INTERRUPT:
          serviceImpl.interrupt((dev.turnkeep.v1.InterruptRequest) request,
              (io.grpc.stub.StreamObserver<dev.turnkeep.v1.InterruptResponse>) responseObserver);
          break;
        case METHODID_ABORT_ATTEMPT:
          serviceImpl.abortAttempt((dev.turnkeep.v1.AbortAttemptRequest) request,
              (io.grpc.stub.StreamObserver<dev.turnkeep.v1.AbortAttemptResponse>) responseObserver);
          break;
        case METHODID_STOP:
          serviceImpl.stop((dev.turnkeep.v1.StopRequest) request,
              (io.grpc.stub.StreamObserver<dev.turnkeep.v1.StopResponse>) responseObserver);
          break;
        case METHODID_RELEASE_SESSION:
          serviceImpl.releaseSession((dev.turnkeep.v1.ReleaseSessionRequest) request,
              (io.grpc.stub.StreamObserver<dev.turnkeep.v1.ReleaseSessionResponse>) responseObserver);
          break;
        case METHODID_SUBMIT_TOOL_RESULT:
          serviceImpl.submitToolResult((dev.turnkeep.v1.SubmitToolResultRequest) request,
              (io.grpc.stub.StreamObserver<dev.turnkeep.v1.SubmitToolResultResponse>) responseObserver);
          break;
        case METHODID_CONFIRM_TOOL_CALL:
          serviceImpl.confirmToolCall((dev.turnkeep.v1.ConfirmToolCallRequest) request,
              (io.grpc.stub.StreamObserver<dev.turnkeep.v1.ConfirmToolCallResponse>) responseObserver);
          break;
        case METHODID_LIST_SESSIONS:
          serviceImpl.listSessions((dev.turnkeep.v1.ListSessionsRequest) request,
              (io.grpc.stub.StreamObserver<dev.turnkeep.v1.ListSessionsResponse>) responseObserver);
          break;
        case METHODID_LIST_EVENTS:
          serviceImpl.listEvents((dev.turnkeep.v1.ListEventsRequest) request,
              (io.grpc.stub.StreamObserver<dev.turnkeep.v1.ListEventsResponse>) responseObserver);
          break;
        case METHODID_READ_BLOB:
          serviceImpl.readBlob((dev.turnkeep.v1.ReadBlobRequest) request,
              (io.grpc.stub.StreamObserver<dev.turnkeep.v1.ReadBlobResponse>) responseObserver);
          break;
        case METHODID_FORK_SESSION:
          serviceImpl.forkSession((dev.turnkeep.v1.ForkSessionRequest) request,
              (io.grpc.stub.StreamObserver<dev.turnkeep.v1.ForkSessionResponse>) responseObserver);
          break;
        case METHODID_LIST_AGENTS:
          serviceImpl.listAgents((dev.turnkeep.v1.ListAgentsRequest) request,
              (io.grpc.stub.StreamObserver<dev.turnkeep.v1.ListAgentsResponse>) responseObserver);
          break;
        case METHODID_LIST_BACKENDS:
          serviceImpl.listBackends((dev.turnkeep.v1.ListBackendsRequest) request,
              (io.grpc.stub.StreamObserver<dev.turnkeep.v1.ListBackendsResponse>) responseObserver);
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
          getRunMethod(),
          io.grpc.stub.ServerCalls.asyncUnaryCall(
            new MethodHandlers<
              dev.turnkeep.v1.RunRequest,
              dev.turnkeep.v1.RunResponse>(
                service, METHODID_RUN)))
        .addMethod(
          getRunStreamMethod(),
          io.grpc.stub.ServerCalls.asyncServerStreamingCall(
            new MethodHandlers<
              dev.turnkeep.v1.RunStreamRequest,
              dev.turnkeep.v1.RunStreamResponse>(
                service, METHODID_RUN_STREAM)))
        .addMethod(
          getStartMethod(),
          io.grpc.stub.ServerCalls.asyncUnaryCall(
            new MethodHandlers<
              dev.turnkeep.v1.StartRequest,
              dev.turnkeep.v1.StartResponse>(
                service, METHODID_START)))
        .addMethod(
          getCreateSessionMethod(),
          io.grpc.stub.ServerCalls.asyncUnaryCall(
            new MethodHandlers<
              dev.turnkeep.v1.CreateSessionRequest,
              dev.turnkeep.v1.CreateSessionResponse>(
                service, METHODID_CREATE_SESSION)))
        .addMethod(
          getSendMessageMethod(),
          io.grpc.stub.ServerCalls.asyncUnaryCall(
            new MethodHandlers<
              dev.turnkeep.v1.SendMessageRequest,
              dev.turnkeep.v1.SendMessageResponse>(
                service, METHODID_SEND_MESSAGE)))
        .addMethod(
          getWaitMethod(),
          io.grpc.stub.ServerCalls.asyncUnaryCall(
            new MethodHandlers<
              dev.turnkeep.v1.WaitRequest,
              dev.turnkeep.v1.WaitResponse>(
                service, METHODID_WAIT)))
        .addMethod(
          getWatchMethod(),
          io.grpc.stub.ServerCalls.asyncServerStreamingCall(
            new MethodHandlers<
              dev.turnkeep.v1.WatchRequest,
              dev.turnkeep.v1.WatchResponse>(
                service, METHODID_WATCH)))
        .addMethod(
          getStatusMethod(),
          io.grpc.stub.ServerCalls.asyncUnaryCall(
            new MethodHandlers<
              dev.turnkeep.v1.StatusRequest,
              dev.turnkeep.v1.StatusResponse>(
                service, METHODID_STATUS)))
        .addMethod(
          getPauseMethod(),
          io.grpc.stub.ServerCalls.asyncUnaryCall(
            new MethodHandlers<
              dev.turnkeep.v1.PauseRequest,
              dev.turnkeep.v1.PauseResponse>(
                service, METHODID_PAUSE)))
        .addMethod(
          getResumeMethod(),
          io.grpc.stub.ServerCalls.asyncUnaryCall(
            new MethodHandlers<
              dev.turnkeep.v1.ResumeRequest,
              dev.turnkeep.v1.ResumeResponse>(
                service, METHODID_RESUME)))
        .addMethod(
          getInterruptMethod(),
          io.grpc.stub.ServerCalls.asyncUnaryCall(
            new MethodHandlers<
              dev.turnkeep.v1.InterruptRequest,
              dev.turnkeep.v1.InterruptResponse>(
                service, METHODID_INTERRUPT)))
        .addMethod(
          getAbortAttemptMethod(),
          io.grpc.stub.ServerCalls.asyncUnaryCall(
            new MethodHandlers<
              dev.turnkeep.v1.AbortAttemptRequest,
              dev.turnkeep.v1.AbortAttemptResponse>(
                service, METHODID_ABORT_ATTEMPT)))
        .addMethod(
          getStopMethod(),
          io.grpc.stub.ServerCalls.asyncUnaryCall(
            new MethodHandlers<
              dev.turnkeep.v1.StopRequest,
              dev.turnkeep.v1.StopResponse>(
                service, METHODID_STOP)))
        .addMethod(
          getReleaseSessionMethod(),
          io.grpc.stub.ServerCalls.asyncUnaryCall(
            new MethodHandlers<
              dev.turnkeep.v1.ReleaseSessionRequest,
              dev.turnkeep.v1.ReleaseSessionResponse>(
                service, METHODID_RELEASE_SESSION)))
        .addMethod(
          getSubmitToolResultMethod(),
          io.grpc.stub.ServerCalls.asyncUnaryCall(
            new MethodHandlers<
              dev.turnkeep.v1.SubmitToolResultRequest,
              dev.turnkeep.v1.SubmitToolResultResponse>(
                service, METHODID_SUBMIT_TOOL_RESULT)))
        .addMethod(
          getConfirmToolCallMethod(),
          io.grpc.stub.ServerCalls.asyncUnaryCall(
            new MethodHandlers<
              dev.turnkeep.v1.ConfirmToolCallRequest,
              dev.turnkeep.v1.ConfirmToolCallResponse>(
                service, METHODID_CONFIRM_TOOL_CALL)))
        .addMethod(
          getListSessionsMethod(),
          io.grpc.stub.ServerCalls.asyncUnaryCall(
            new MethodHandlers<
              dev.turnkeep.v1.ListSessionsRequest,
              dev.turnkeep.v1.ListSessionsResponse>(
                service, METHODID_LIST_SESSIONS)))
        .addMethod(
          getListEventsMethod(),
          io.grpc.stub.ServerCalls.asyncUnaryCall(
            new MethodHandlers<
              dev.turnkeep.v1.ListEventsRequest,
              dev.turnkeep.v1.ListEventsResponse>(
                service, METHODID_LIST_EVENTS)))
        .addMethod(
          getReadBlobMethod(),
          io.grpc.stub.ServerCalls.asyncServerStreamingCall(
            new MethodHandlers<
              dev.turnkeep.v1.ReadBlobRequest,
              dev.turnkeep.v1.ReadBlobResponse>(
                service, METHODID_READ_BLOB)))
        .addMethod(
          getForkSessionMethod(),
          io.grpc.stub.ServerCalls.asyncUnaryCall(
            new MethodHandlers<
              dev.turnkeep.v1.ForkSessionRequest,
              dev.turnkeep.v1.ForkSessionResponse>(
                service, METHODID_FORK_SESSION)))
        .addMethod(
          getListAgentsMethod(),
          io.grpc.stub.ServerCalls.asyncUnaryCall(
            new MethodHandlers<
              dev.turnkeep.v1.ListAgentsRequest,
              dev.turnkeep.v1.ListAgentsResponse>(
                service, METHODID_LIST_AGENTS)))
        .addMethod(
          getListBackendsMethod(),
          io.grpc.stub.ServerCalls.asyncUnaryCall(
            new MethodHandlers<
              dev.turnkeep.v1.ListBackendsRequest,
              dev.turnkeep.v1.ListBackendsResponse>(
                service, METHODID_LIST_BACKENDS)))
        .build();
  }

  private static abstract class AgentRuntimeServiceBaseDescriptorSupplier
      implements io.grpc.protobuf.ProtoFileDescriptorSupplier, io.grpc.protobuf.ProtoServiceDescriptorSupplier {
    AgentRuntimeServiceBaseDescriptorSupplier() {}

    @java.lang.Override
    public com.google.protobuf.Descriptors.FileDescriptor getFileDescriptor() {
      return dev.turnkeep.v1.AgentRuntime.getDescriptor();
    }

    @java.lang.Override
    public com.google.protobuf.Descriptors.ServiceDescriptor getServiceDescriptor() {
      return getFileDescriptor().findServiceByName("AgentRuntimeService");
    }
  }

  private static final class AgentRuntimeServiceFileDescriptorSupplier
      extends AgentRuntimeServiceBaseDescriptorSupplier {
    AgentRuntimeServiceFileDescriptorSupplier() {}
  }

  private static final class AgentRuntimeServiceMethodDescriptorSupplier
      extends AgentRuntimeServiceBaseDescriptorSupplier
      implements io.grpc.protobuf.ProtoMethodDescriptorSupplier {
    private final java.lang.String methodName;

    AgentRuntimeServiceMethodDescriptorSupplier(java.lang.String methodName) {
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
      synchronized (AgentRuntimeServiceGrpc.class) {
        result = serviceDescriptor;
        if (result == null) {
          serviceDescriptor = result = io.grpc.ServiceDescriptor.newBuilder(SERVICE_NAME)
              .setSchemaDescriptor(new AgentRuntimeServiceFileDescriptorSupplier())
              .addMethod(getRunMethod())
              .addMethod(getRunStreamMethod())
              .addMethod(getStartMethod())
              .addMethod(getCreateSessionMethod())
              .addMethod(getSendMessageMethod())
              .addMethod(getWaitMethod())
              .addMethod(getWatchMethod())
              .addMethod(getStatusMethod())
              .addMethod(getPauseMethod())
              .addMethod(getResumeMethod())
              .addMethod(getInterruptMethod())
              .addMethod(getAbortAttemptMethod())
              .addMethod(getStopMethod())
              .addMethod(getReleaseSessionMethod())
              .addMethod(getSubmitToolResultMethod())
              .addMethod(getConfirmToolCallMethod())
              .addMethod(getListSessionsMethod())
              .addMethod(getListEventsMethod())
              .addMethod(getReadBlobMethod())
              .addMethod(getForkSessionMethod())
              .addMethod(getListAgentsMethod())
              .addMethod(getListBackendsMethod())
              .build();
        }
      }
    }
    return result;
  }
}
