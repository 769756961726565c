package dev.turnkeep.client;

import com.google.protobuf.ByteString;
import com.google.protobuf.Descriptors.FieldDescriptor;
import com.google.protobuf.Message;
import dev.turnkeep.v1.AgentRuntimeServiceGrpc;
import dev.turnkeep.v1.Event;
import dev.turnkeep.v1.ReadBlobRequest;
import io.grpc.StatusRuntimeException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** Reads blobs, and puts their text in place of previews. One serves for one message. */
final class Blobs {
  private static final String SUFFIX = "_blob_id";

  private final Transport transport;
  private final Scope scope;
  private final Map<String, String> texts =
      new HashMap<>(); // A result names a blob in several places.

  Blobs(Transport transport, Scope scope) {
    this.transport = transport;
    this.scope = scope;
  }

  ByteString read(String sessionId, String blobId) {
    var request = ReadBlobRequest.newBuilder().setSessionId(sessionId).setBlobId(blobId).build();
    var retries = transport.retries(scope);
    while (true) {
      try {
        var pieces = new ArrayList<ByteString>();
        transport.stream(scope, AgentRuntimeServiceGrpc.getReadBlobMethod(), request)
            .forEachRemaining(piece -> pieces.add(piece.getData()));
        return ByteString.copyFrom(pieces);
      } catch (StatusRuntimeException failure) {
        retries.pauseAfter(failure);
      }
    }
  }

  /** It goes by names: X_blob_id holds the whole of X, or of X_json. */
  @SuppressWarnings("unchecked") // A message's builder builds the same type.
  <M extends Message> M fill(String sessionId, M message) {
    // A subagent's event has its blobs in its own session.
    var session = message instanceof Event event ? event.getSessionId() : sessionId;
    Message whole = message;
    for (var entry : message.getAllFields().entrySet()) {
      FieldDescriptor field = entry.getKey();
      if (entry.getValue() instanceof Message inner) {
        var filled = fill(session, inner);
        whole = filled == inner ? whole : whole.toBuilder().setField(field, filled).build();
      } else if (entry.getValue() instanceof List<?> list
          && field.getType() == FieldDescriptor.Type.MESSAGE
          && !field.isMapField()) {
        var filled = list.stream().map(inner -> fill(session, (Message) inner)).toList();
        whole = filled.equals(list) ? whole : whole.toBuilder().setField(field, filled).build();
      } else if (entry.getValue() instanceof String blobId && textField(field) != null) {
        var text = texts.computeIfAbsent(blobId, id -> read(session, id).toStringUtf8());
        whole = whole.toBuilder().setField(textField(field), text).clearField(field).build();
      }
    }
    return (M) whole;
  }

  private static FieldDescriptor textField(FieldDescriptor blobId) {
    if (!blobId.getName().endsWith(SUFFIX)) {
      return null;
    }
    var name = blobId.getName().substring(0, blobId.getName().length() - SUFFIX.length());
    var text = blobId.getContainingType().findFieldByName(name);
    return text != null ? text : blobId.getContainingType().findFieldByName(name + "_json");
  }
}
