# frozen_string_literal: true

module Sidefetch
  # One line in the Rails log for each hit, miss, failure and refusal. A query or a password may be secret, and so may
  # a header or a body, so none of them is written.
  module Log
    HOST_AND_PATH = %r{\A\w+://(?:[^/?#]*@)?([^?#]*)}
    LONGEST_PART = 300

    class << self
      def reply(request, reply)
        case reply.state
        when :ready then write(:info) { "hit #{call(request.fields)}" }
        when :stale then write(:info) { "hit #{call(request.fields)} (stale#{last_error(reply.record)})" }
        when :failed then write(:warn) { "failure #{failure(request.fields, reply.record)}" }
        else pending(request, reply)
        end
      end

      # +fields+ are those of the hole's request, if it has one.
      def refusal(name, fields, cause)
        write(:warn) { ["refusal", fields && call(fields), name && "for #{name}", "(#{cause})"].compact.join(" ") }
      end

      def failure(fields, record) = "#{call(fields)} (#{cause(record)})"

      private

      # Without Rails the logger is standard error, which a script does not want filled.
      def write(level)
        Sidefetch.config.logger.public_send(level) { "Sidefetch #{yield}" } if defined?(Engine)
      end

      def pending(request, reply)
        return write(:debug) { "wait #{call(request.fields)}" } unless reply.published || reply.degraded

        why = reply.degraded ? "the daemon, its queue or its store is unavailable" : "no usable answer is stored"
        write(:info) { "miss #{call(request.fields)} (#{why})" }
      end

      def call(fields) = "#{fields.fetch('method', 'GET')} #{plain(fields['url']&.[](HOST_AND_PATH, 1) || '-')}"

      def last_error(record) = record["last_error"]&.then { |error| ", after #{cause(error)}" }

      def cause(failure) = "#{failure['error']}: #{plain(failure['message'].to_s.gsub(/\?\S+/, ''))}"

      def plain(text) = text.gsub(/[[:cntrl:]]/, " ")[0, LONGEST_PART]
    end
  end
end
