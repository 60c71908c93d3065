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

    private

    def settle(requests, wait, deadline)
      replies = {}
      pause = FIRST_PAUSE
      loop do
        replies.merge!(ask_once(requests, wait, deadline))
        requests = requests.select { |request| replies[request].pending? }
        return replies if requests.empty? || Clock.seconds >= deadline

        sleep((deadline - Clock.seconds).clamp(0, pause))
        pause = [pause * 2, LONGEST_PAUSE].min
      end
    end

    def ask_once(requests, wait, deadline)
      return {} if requests.empty?

      lookups = requests.map { |request| wait.lookup(request) }
      replies = @transport.ask(lookups, hold: [deadline - Clock.seconds, 0].max)
      lookups.zip(replies) { |lookup, reply| wait.note(lookup, reply) }
      requests.zip(replies).to_h
    end

    def result(request, reply, wait)
      reply ||= Reply.failure("invalid_request", "The URL is not a usable http or https URL")
      return Result.new(reply) unless reply.pending?

      wait.pending!(degraded: reply.degraded)
      Result.new(reply, wait, request.fields.fetch("channel") { wait.channel })
    end
  end
end
