"""Every RPC of the descriptors, and those that each scope may call."""

from google.protobuf import descriptor_pool

from tests.support.calls import SERVICES

METHODS = {
    method.name: method
    for service in SERVICES
    for method in descriptor_pool.Default().FindServiceByName(service).methods
}
READING = "Status Wait Watch ListEvents ReadBlob ListSessions ListTurns ListAgents ListBackends"
READING += " WatchFeed ListDeliveries ListSchedules ListMemories GetModelRequest"
READING += " ListAgentVersions GetUsage"
SCHEDULE_CONTROL = "PauseSchedule ResumeSchedule DeleteSchedule"
MAY_CALL = {
    "read": READING,
    "run": f"{READING} Run RunStream Start CreateSession ForkSession SendMessage SubmitToolResult "
    "RetryTurn ReplayTurn Pause Resume Interrupt AbortAttempt Stop ReleaseSession "
    "UpdateSession CreateUserToken DeleteMemory EraseUser RetryDelivery "
    f"PutSchedule TriggerSchedule {SCHEDULE_CONTROL}",
    "approve": f"{READING} ConfirmToolCall",
    "work": "PollToolCall HeartbeatToolCall RespondToolCall ReadBlob",
    "manage": f"{READING} PutAgent SetAgentVersion DeleteAgent",
    "admin": f"{READING} Interrupt Stop RetryDelivery {SCHEDULE_CONTROL}",
}
