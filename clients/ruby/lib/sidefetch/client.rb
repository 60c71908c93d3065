# frozen_string_literal: true

module Sidefetch
  # Puts requests to a transport on behalf of the current wait.
  class Client
    FIRST_PAUSE = 0.01
    LONGEST_PAUSE = 0.2

    def initialize(transport)
      @transport = transport
    end

    def ask(requests, wait: nil, ticket: nil)
      deadline = Clock.seconds + Checks.seconds(:wait, wait || 0)
      current = Wait.current || Wait.new
      current.resume(ticket) if ticket
      Events.instrument("ask", digests: requests.map(&:digest)) do |payload|
        replies = settle(requests.select(&:fetchable?), current, deadline)
        results = requests.map { |request| result(request, replies[request], current) }
        payload[:states] = results.map(&:state)
        results
      end
    end

    def forget(request)
      Wait.current&.request_times&.delete(request)
      Events.instrument("forget", digest: request.digest) { !request.fetchable? || @transport.forget(request) }
    end

    def hint(channel) = Events.instrument("hint") { @transport.hint(channel) }

    def flush(seconds) = @transport.flush(seconds)

    # False under a test's transport, whose hints reach no browser.
    def hints? = !@transport.is_a?(TestTransport)

    private

    def settle(requests, wait, deadline)
      replies = {}
      pause = FIRST_PAUSE
      loop do
        replies.merge!(log(ask_once(requests, wait, hold: [deadline - Clock.seconds, 0].max), earlier: replies))
        requests = requests.select { |request| replies[request].pending? }
        return replies if requests.empty? || Clock.seconds >= deadline

        sleep((deadline - Clock.seconds).clamp(0, pause))
        pause = [pause * 2, LONGEST_PAUSE].min
      end
    end

    def ask_once(requests, wait, hold: 0)
      return {} if requests.empty?

      lookups = requests.map { |request| wait.lookup(request) }
      pairs = lookups.zip(@transport.ask(lookups, hold:))
      # A request that is there twice is renewed once, and both are asked again.
      due = pairs.select { |pair| wait.renew(*pair) || wait.reopen(*pair) }.map { |lookup, _| lookup.request.digest }
      again, settled = pairs.partition { |lookup, _| due.include?(lookup.request.digest) }
      note(settled, wait).merge(ask_once(again.map { |lookup, _| lookup.request }, wait))
    end

    def note(pairs, wait)
      pairs.to_h do |lookup, reply|
        wait.note(lookup, reply)
        [lookup.request, reply]
      end
    end

    # A caller with +wait:+ asks many times, and has missed only once.
    def log(replies, earlier:)
      replies.each { |request, reply| Log.reply(request, reply) unless reply.pending? && earlier.key?(request) }
    end

    def unusable(request)
      Reply.failure("invalid_request", "The URL is not a usable http or https URL").tap { Log.reply(request, _1) }
    end

    def result(request, reply, wait)
      reply ||= unusable(request)
      wait.pending!(degraded: reply.degraded) if reply.pending?
      Result.new(reply, request, wait)
    end
  end
end
