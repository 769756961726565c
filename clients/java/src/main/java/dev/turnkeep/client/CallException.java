package dev.turnkeep.client;

import com.google.protobuf.Any;
import com.google.protobuf.InvalidProtocolBufferException;
import com.google.rpc.BadRequest;
import com.google.rpc.ErrorInfo;
import com.google.rpc.RetryInfo;
import dev.turnkeep.v1.ErrorReason;
import io.grpc.Status;
import io.grpc.StatusRuntimeException;
import io.grpc.protobuf.StatusProto;
import java.io.IOException;
import java.time.Duration;
import java.util.Objects;

/** A call was refused or did not complete. A turn that was admitted goes on regardless. */
public final class CallException extends TurnkeepException {
  private static final long serialVersionUID = 1;
  private final Status.Code code;
  private final String field;
  private final Duration retryAfter;

  private CallException(
      StatusRuntimeException failure, ErrorReason reason, String field, Duration retryAfter) {
    super(describe(failure.getStatus()), reason, failure);
    this.code = failure.getStatus().getCode();
    this.field = field;
    this.retryAfter = retryAfter;
  }

  /** {@code UNAVAILABLE} means that no server answered through every retry. */
  public Status.Code code() {
    return code;
  }

  /** The request's field at fault. Empty if there is none. */
  public String field() {
    return field;
  }

  /** How long the server asks you to wait. Zero if it does not say. */
  public Duration retryAfter() {
    return retryAfter;
  }

  /** Whether someone else, or a deadline, settled a tool call before this answer did. */
  boolean wasOvertaken() {
    return switch (reason()) {
      case ERROR_REASON_TOOL_CALL_SETTLED,
          ERROR_REASON_TOOL_RESULT_CONFLICT,
          ERROR_REASON_DECISION_CONFLICT,
          ERROR_REASON_SESSION_STOPPED,
          ERROR_REASON_SESSION_NOT_FOUND,
          ERROR_REASON_STALE_WORKER_TOKEN ->
          true;
      default -> false;
    };
  }

  static CallException from(StatusRuntimeException failure) {
    var reason = ErrorReason.ERROR_REASON_UNSPECIFIED;
    var field = "";
    var retryAfter = Duration.ZERO;
    try {
      for (Any detail :
          StatusProto.fromStatusAndTrailers(failure.getStatus(), failure.getTrailers())
              .getDetailsList()) {
        if (detail.is(ErrorInfo.class)) {
          var info = detail.unpack(ErrorInfo.class);
          var known = ErrorReason.getDescriptor().findValueByName(info.getReason());
          if (info.getDomain().equals("turnkeep") && known != null) {
            reason = ErrorReason.valueOf(known);
          }
        } else if (detail.is(BadRequest.class)) {
          var violations = detail.unpack(BadRequest.class).getFieldViolationsList();
          field = violations.isEmpty() ? "" : violations.get(0).getField();
        } else if (detail.is(RetryInfo.class)) {
          retryAfter = duration(detail.unpack(RetryInfo.class).getRetryDelay());
        }
      }
    } catch (InvalidProtocolBufferException | IllegalArgumentException unreadable) {
      failure.addSuppressed(unreadable); // The code and the message still stand.
    }
    return new CallException(failure, reason, field, retryAfter);
  }

  static Duration duration(com.google.protobuf.Duration length) {
    return Duration.ofSeconds(length.getSeconds(), length.getNanos());
  }

  private static String describe(Status status) {
    var text = Objects.requireNonNullElse(status.getDescription(), status.getCode().name());
    if (!(status.getCause() instanceof IOException)) {
      return text;
    }
    // For a refused connection or a bad certificate, gRPC's own words are only "io exception".
    var cause = status.getCause();
    while (cause.getCause() != null) {
      cause = cause.getCause();
    }
    return text.lines().findFirst().orElse("") + ": " + cause.getMessage();
  }
}
