# frozen_string_literal: true

module Sidefetch
  module Holes
    # Who is asking: the signed-in user, or else the session.
    class Visitor
      def initialize(controller)
        @controller = controller
      end

      # Called on the page, because a poll sets no cookie and so can start neither a session nor a CSRF token.
      def claim
        @controller.request.env["sidefetch.visitor"] ||= begin
          start_session if session?
          user_name || session_name ||
            raise(PrivateHoleError, "There is no session or current user to tie this hole to. " \
                                    "Set config.current_user, or add public: true if anyone may see it.")
        end
      end

      def named?(name) = !name.nil? && (name == user_name || name == session_name)

      private

      def session = @controller.request.session

      def session? = session.respond_to?(:id) && session.try(:enabled?) != false

      def start_session
        # A session has no id until something is written to it.
        session[:sidefetch] = true unless session.id
        @controller.send(:form_authenticity_token) if @controller.send(:protect_against_forgery?)
      end

      def session_name = ("session #{session.id}" if session? && session.id)

      def user_name
        user = current_user
        id = user.respond_to?(:id) ? user.id : user
        "#{user.class.name} #{id}" if id
      end

      def current_user
        return Sidefetch.config.current_user.call(@controller) if Sidefetch.config.current_user
        return @controller.send(:current_user) if @controller.respond_to?(:current_user, true)

        ::Current.try(:user) if defined?(::Current)
      end
    end
  end
end
