"""Everything that a plugin imports. The built-in tasks and services import nothing else."""

from foopipes.binding import (
    CommandLine,
    Destination,
    FileName,
    FolderName,
    JsonPath,
    Name,
    Selector,
    Sql,
    Subject,
    Target,
    UncheckedFileName,
    UncheckedFolderName,
    Url,
    as_text,
    compare,
    equal,
    improves,
)
from foopipes.binding.filters import parse_filter
from foopipes.binding.python import (
    STANDARD_IMPORTS,
    CodeCall,
    CodeError,
    Importer,
    call_function,
    compile_condition,
    compile_script,
    copy_json,
    to_data,
    to_json,
)
from foopipes.binding.sql import SqlDialect, Statement
from foopipes.core import clock, limits
from foopipes.core.archive import Block, RunArchive
from foopipes.core.arguments import BOUND, Alias, Arguments, Convert, DefaultService, Mark
from foopipes.core.backend import Backend, DeadLetters, Lease, RunBatch, SharedBackend, TransactionalBackend
from foopipes.core.backoff import backoff
from foopipes.core.batching import Batcher
from foopipes.core.broker import (
    KEY_HEADER,
    Backlog,
    Broker,
    Delivery,
    Foreign,
    Outgoing,
    Packet,
    Sink,
    Source,
    Subscription,
)
from foopipes.core.code import Code
from foopipes.core.codec import pack_body, pack_letter, unpack, unpack_letter
from foopipes.core.document_names import file_name, is_shortened, key_of, usual_name
from foopipes.core.documents import Address, Change, Documents
from foopipes.core.errors import (
    Abort,
    ArgumentError,
    BindingError,
    FoopipesError,
    FormatError,
    LimitError,
    OutageError,
    Superseded,
    TaskError,
    UnavailableError,
    UnroutedError,
)
from foopipes.core.expiry import ExpiringStore
from foopipes.core.extras import require_extra
from foopipes.core.files import BoundName, Files, sync_path
from foopipes.core.http import HttpClient, HttpError, HttpRequest, HttpResponse, Query, checked_headers
from foopipes.core.ids import new_id, stable_id
from foopipes.core.item import EMPTY, MISSING, Item, Malformed, Missing
from foopipes.core.json import decode_json, decode_json_as
from foopipes.core.lineage import TRACEPARENT
from foopipes.core.listening import connectable_url
from foopipes.core.location import optional_path
from foopipes.core.logs import current_run
from foopipes.core.message import DeadLetter, Envelope, Failure, Message, Reply, Resume, StepRef
from foopipes.core.numbers import NUMBER_TYPES, canonical, from_decimal, to_decimal
from foopipes.core.outages import Outage
from foopipes.core.outbox import Outbox
from foopipes.core.packets import letter_or_raw, pack_record, record_pieces, unpack_record
from foopipes.core.patterns import Regex
from foopipes.core.pem import Pem, unescaped
from foopipes.core.postgres import PostgresEndpoint, postgres_failure
from foopipes.core.provenance import Provenance, SourceRow, read_as, source_rows
from foopipes.core.quantities import Duration, Period, Rate, Size
from foopipes.core.queue import QueueService
from foopipes.core.record import Level, RunRecord
from foopipes.core.secret_names import is_credential_header
from foopipes.core.secrets import LEFT_AS_WRITTEN_IN_URL, Secrets
from foopipes.core.server_url import ServerUrl
from foopipes.core.service import Closable, DataFolder, Host, Service
from foopipes.core.store import Store
from foopipes.core.suggest import did_you_mean
from foopipes.core.supervisor import Supervisor
from foopipes.core.task import Effect, FinalWork, Keep, Outputs, Ready, RunContext, Setup, Stream, Task, WriteTarget
from foopipes.core.tls import ClientCert, Identity, client_context
from foopipes.core.topics import OWN_TOPICS, Wildcards, topic_matches
from foopipes.core.trigger import Outcome, Outlet, Trigger
from foopipes.core.waiting import ends_before, is_set_within
from foopipes.core.watched_files import (
    FolderWatcher,
    FolderWatchers,
    Versions,
    WatchedVersion,
    remote_file,
    triggering_file,
    watched_version,
)
from foopipes.core.watching import Watch
from foopipes.formats import (
    CsvWriter,
    Delimiter,
    EncodingName,
    ReadFormat,
    ReadOptions,
    check_depth,
    decode_text,
    dump_json,
    gzip,
    parse_format,
    parse_json,
    parse_xml,
    read_format,
    read_whole,
    xlsx_writer,
)
from foopipes.formats.options import CsvOptions, SheetOptions, WriteOptions
from foopipes.formats.reading import ROW_FORMATS, is_slow_to_parse
from foopipes.formats.text import find_codec
from foopipes.formats.writing import (
    MEDIA_TYPES,
    WriteFormat,
    format_by_name,
    media_type_by_name,
    table_rows,
    write_format,
)
from foopipes.formats.xlsx import workbook_parts
from foopipes.formats.xml_writer import dump_xml
from foopipes.formats.zip import Archive
from foopipes.remote.server import ChangedError, FileServer, FileStatus
from foopipes.remote.service import RemoteFiles
from foopipes.streams.client import LOCK_SECONDS, BrokerClient, Consumer, Ends, Reader, Receiver, Record
from foopipes.streams.records import CONTENT_TYPE, STAMP, as_shown
from foopipes.streams.service import BrokerService

__all__ = [
    "BOUND",
    "CONTENT_TYPE",
    "EMPTY",
    "KEY_HEADER",
    "LEFT_AS_WRITTEN_IN_URL",
    "LOCK_SECONDS",
    "MEDIA_TYPES",
    "MISSING",
    "NUMBER_TYPES",
    "OWN_TOPICS",
    "ROW_FORMATS",
    "STAMP",
    "STANDARD_IMPORTS",
    "TRACEPARENT",
    "Abort",
    "Address",
    "Alias",
    "Archive",
    "ArgumentError",
    "Arguments",
    "Backend",
    "Backlog",
    "Batcher",
    "BindingError",
    "Block",
    "BoundName",
    "Broker",
    "BrokerClient",
    "BrokerService",
    "Change",
    "ChangedError",
    "ClientCert",
    "Closable",
    "Code",
    "CodeCall",
    "CodeError",
    "CommandLine",
    "Consumer",
    "Convert",
    "CsvOptions",
    "CsvWriter",
    "DataFolder",
    "DeadLetter",
    "DeadLetters",
    "DefaultService",
    "Delimiter",
    "Delivery",
    "Destination",
    "Documents",
    "Duration",
    "Effect",
    "EncodingName",
    "Ends",
    "Envelope",
    "ExpiringStore",
    "Failure",
    "FileName",
    "FileServer",
    "FileStatus",
    "Files",
    "FinalWork",
    "FolderName",
    "FolderWatcher",
    "FolderWatchers",
    "FoopipesError",
    "Foreign",
    "FormatError",
    "Host",
    "HttpClient",
    "HttpError",
    "HttpRequest",
    "HttpResponse",
    "Identity",
    "Importer",
    "Item",
    "JsonPath",
    "Keep",
    "Lease",
    "Level",
    "LimitError",
    "Malformed",
    "Mark",
    "Message",
    "Missing",
    "Name",
    "Outage",
    "OutageError",
    "Outbox",
    "Outcome",
    "Outgoing",
    "Outlet",
    "Outputs",
    "Packet",
    "Pem",
    "Period",
    "PostgresEndpoint",
    "Provenance",
    "Query",
    "QueueService",
    "Rate",
    "ReadFormat",
    "ReadOptions",
    "Reader",
    "Ready",
    "Receiver",
    "Record",
    "Regex",
    "RemoteFiles",
    "Reply",
    "Resume",
    "RunArchive",
    "RunBatch",
    "RunContext",
    "RunRecord",
    "Secrets",
    "Selector",
    "ServerUrl",
    "Service",
    "Setup",
    "SharedBackend",
    "SheetOptions",
    "Sink",
    "Size",
    "Source",
    "SourceRow",
    "Sql",
    "SqlDialect",
    "Statement",
    "StepRef",
    "Store",
    "Stream",
    "Subject",
    "Subscription",
    "Superseded",
    "Supervisor",
    "Target",
    "Task",
    "TaskError",
    "TransactionalBackend",
    "Trigger",
    "UnavailableError",
    "UncheckedFileName",
    "UncheckedFolderName",
    "UnroutedError",
    "Url",
    "Versions",
    "Watch",
    "WatchedVersion",
    "Wildcards",
    "WriteFormat",
    "WriteOptions",
    "WriteTarget",
    "as_shown",
    "as_text",
    "backoff",
    "call_function",
    "canonical",
    "check_depth",
    "checked_headers",
    "client_context",
    "clock",
    "compare",
    "compile_condition",
    "compile_script",
    "connectable_url",
    "copy_json",
    "current_run",
    "decode_json",
    "decode_json_as",
    "decode_text",
    "did_you_mean",
    "dump_json",
    "dump_xml",
    "ends_before",
    "equal",
    "file_name",
    "find_codec",
    "format_by_name",
    "from_decimal",
    "gzip",
    "improves",
    "is_credential_header",
    "is_set_within",
    "is_shortened",
    "is_slow_to_parse",
    "key_of",
    "letter_or_raw",
    "limits",
    "media_type_by_name",
    "new_id",
    "optional_path",
    "pack_body",
    "pack_letter",
    "pack_record",
    "parse_filter",
    "parse_format",
    "parse_json",
    "parse_xml",
    "postgres_failure",
    "read_as",
    "read_format",
    "read_whole",
    "record_pieces",
    "remote_file",
    "require_extra",
    "source_rows",
    "stable_id",
    "sync_path",
    "table_rows",
    "to_data",
    "to_decimal",
    "to_json",
    "topic_matches",
    "triggering_file",
    "unescaped",
    "unpack",
    "unpack_letter",
    "unpack_record",
    "usual_name",
    "watched_version",
    "workbook_parts",
    "write_format",
    "xlsx_writer",
]
