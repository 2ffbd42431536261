import {
  AckPolicy,
  type Consumer,
  type ConsumerInfo,
  type ConsumerMessages,
  DiscardPolicy,
  millis,
  type MsgRequest,
  nanos,
  RetentionPolicy,
} from "nats";
import { type Broker, denial, refusal, type Session } from "./broker.ts";
import { decodeEnvelope, encodeEnvelope, type Offer } from "./envelope.ts";
import { deleteIfUnreadable, ensureStream, orMissing, publishConfirmed } from "./streams.ts";

/** A message that a consumer was given. */
export interface Delivery {
  readonly data: Uint8Array;
  /** Its place in the stream. */
  readonly seq: number;
  ack(): void;
  /** Gives it back, to be delivered again. */
  nak(): void;
}

const pullLastsMs = 10_000;

/**
 * The stream of envelopes, with a subject and a durable consumer for each kind. It is only a means of delivery: both
 * are made again whenever they turn out to be missing.
 */
export class RunQueue {
  readonly #broker: Broker;
  readonly #stream: string;
  readonly #consumers = new Map<string, Consumer>();

  constructor(broker: Broker) {
    this.#broker = broker;
    this.#stream = `${broker.settings.prefix.toUpperCase()}_RUNS`;
  }

  subjectOf(kind: string): string {
    return `${this.#broker.settings.prefix}.runs.${kind}`;
  }

  /** Makes sure of the stream and these consumers, so that a consumer outside Tenure finds them. */
  prepare(kinds: Iterable<string>): Promise<void> {
    return this.#broker.use(async (session) => {
      for (const kind of kinds) await this.#create(session, kind);
    });
  }

  /**
   * Publishes runs of one kind, and waits for the stream to confirm the last. The others are not confirmed one by one,
   * which would double the traffic: the rows are the record, and a run whose message is lost is offered again.
   */
  async publish(offers: readonly Offer[]): Promise<void> {
    const last = offers.at(-1);
    if (last === undefined) return;
    const subject = this.subjectOf(last.kind);
    await this.#broker.use(async (session) => {
      for (const offer of offers.slice(0, -1)) session.connection.publish(subject, encodeEnvelope(offer));
      await publishConfirmed(session, this.#stream, { subject, data: encodeEnvelope(last) });
    });
  }

  /** How many messages wait, and how many have ever been delivered. */
  async counts(kind: string): Promise<{ pending: number; delivered: number }> {
    const info = await this.#broker.use((session) => this.#info(session, kind));
    return { pending: info.num_pending, delivered: info.delivered.consumer_seq };
  }

  /** When the next message to be delivered was offered. Infinity if none waits. */
  nextOfferTime(kind: string): Promise<number> {
    return this.#broker.use(async (session) => {
      await deleteIfUnreadable(session, this.#stream);
      const { num_pending, delivered } = await this.#info(session, kind);
      if (num_pending === 0) return Infinity;
      // The server has had this request since 2.9; the client's types lack it.
      const request = { seq: delivered.stream_seq + 1, next_by_subj: this.subjectOf(kind) } as MsgRequest;
      const message = await orMissing(session.manager.streams.getMessage(this.#stream, request));
      if (message === undefined) return Infinity;
      const envelope = decodeEnvelope(message.data);
      return "fault" in envelope ? 0 : envelope.offerTime;
    });
  }

  /**
   * Asks for `count` messages, or as many as the server allows in one request, and hands each on as it comes. Ends when
   * all have, after some seconds, or on `signal`.
   */
  pull(kind: string, count: number, receive: (delivery: Delivery) => void, signal: AbortSignal): Promise<void> {
    return this.#broker.use(async (session) => {
      const consumer = this.#consumers.get(kind) ?? (await this.#bind(session, kind));
      if (signal.aborted) return;
      let received = 0;
      try {
        const { max_batch, max_expires } = (await consumer.info(true)).config;
        const messages = await consumer.fetch({
          max_messages: Math.min(count, max_batch || count),
          expires: Math.min(pullLastsMs, max_expires ? millis(max_expires) : pullLastsMs),
        });
        void stopIfRefused(messages);
        const stop = (): void => messages.stop();
        signal.addEventListener("abort", stop);
        try {
          for await (const message of messages) {
            received++;
            receive(message);
          }
        } finally {
          signal.removeEventListener("abort", stop);
        }
      } finally {
        // A consumer that is gone looks just like one with nothing to give.
        if (received === 0) this.#consumers.delete(kind);
      }
      const { deniedSubject } = session;
      session.deniedSubject = undefined;
      if (deniedSubject !== undefined) throw denial("publish", deniedSubject);
    });
  }

  async #bind(session: Session, kind: string): Promise<Consumer> {
    const get = (): Promise<Consumer> => session.client.consumers.get(this.#stream, kind);
    const consumer: Consumer = (await orMissing(get())) ?? (await this.#create(session, kind).then(get));
    this.#consumers.set(kind, consumer);
    return consumer;
  }

  async #info(session: Session, kind: string): Promise<ConsumerInfo> {
    return (await orMissing(session.manager.consumers.info(this.#stream, kind))) ?? this.#create(session, kind);
  }

  async #create(session: Session, kind: string): Promise<ConsumerInfo> {
    const subjects = [this.subjectOf("*")];
    await ensureStream(session, {
      // A full stream refuses new messages, whose runs are offered again, rather than drop the ones that are next.
      config: { name: this.#stream, subjects, retention: RetentionPolicy.Workqueue, discard: DiscardPolicy.New },
      replicas: this.#broker.settings.replicas,
      size: { bytes: 128 * 2 ** 20, share: 1 / 4, onlyIfRequired: true },
    });
    return (
      (await orMissing(session.manager.consumers.info(this.#stream, kind))) ??
      session.manager.consumers.add(this.#stream, {
        durable_name: kind,
        filter_subject: this.subjectOf(kind),
        ack_policy: AckPolicy.Explicit,
        ack_wait: nanos(30_000),
        max_ack_pending: -1,
        max_waiting: 4096,
      })
    );
  }
}

/** The client takes the server's refusal of a pull for a detail, and would wait as if there were no messages. */
async function stopIfRefused(messages: ConsumerMessages): Promise<void> {
  for await (const { data } of await messages.status()) {
    if (typeof data !== "string" || !data.startsWith("409 exceeded")) continue;
    messages.stop(refusal(`a pull ${data.slice(4)}`, "check the limits of the server and the consumer"));
  }
}
